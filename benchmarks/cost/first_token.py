"""The phone clip to real vLLM's front end, directly and through the gateway. No model runs."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.cost.backend import WORD
from benchmarks.cost.bench import Bench
from benchmarks.cost.client import WrongReplyError, cost_of
from benchmarks.cost.clips import PHONE, unseen
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, RunningServer, gateway
from benchmarks.cost.tree import Tree
from benchmarks.cost.video import video_body, warm_up
from tests.contract.servers import FRONT, SERVER_VIDEO, Launch, python, running_vllm

DIRECT = "sent directly"
LAUNCH = Launch(
    [
        "--max-model-len=131072",
        f"--media-io-kwargs={json.dumps({'video': SERVER_VIDEO})}",  # the gateway's own rate
        "--mm-processor-cache-gb=0",  # which would know the gateway's frames after one run
    ]
)
_SAME_TOKENS = 0.02


async def first_token(bench: Bench) -> list[Figure]:
    wait = Figure("First token for the phone clip, on vLLM", "s", charted=True)
    cpu = Figure("That vLLM server", "CPU s", charted=True)
    memory = Figure("That vLLM server", "peak MB")
    clip = bench.clips.path(PHONE).read_bytes()
    with (
        _model() as model,
        # Two, because a server keeps some of the memory that it has once used.
        _vllm("behind", model) as behind,
        _vllm("direct", model) as direct,
        gateway(behind.url, {}) as front,
    ):
        ways = {GATEWAY: (front, behind), DIRECT: (direct, direct)}
        for entrance, _ in ways.values():
            await warm_up(bench, entrance, words=1)
        for _ in range(bench.runs):
            tokens = []
            for name, (entrance, vllm) in ways.items():
                vllm.tree.forget_peaks()
                body = video_body(unseen(clip), stream=True, stream_options={"include_usage": True})
                cost, (wait_s, read) = await cost_of(vllm, _first_word(bench, entrance, body))
                wait.add(name, wait_s)
                cpu.add(name, cost.cpu_s)
                memory.add(name, sum(vllm.tree.peaks_mb()))
                tokens.append(read)
            if max(tokens) > min(tokens) * (1 + _SAME_TOKENS):
                raise WrongReplyError(f"The two prompts differ: {tokens} tokens.")
    return [wait, cpu, memory]


async def _first_word(bench: Bench, server: RunningServer, body: bytes) -> tuple[float, int]:
    """The wait for it, and the prompt's tokens."""
    began, wait_s, tokens = time.monotonic(), 0.0, 0
    async with bench.driver.post(server, body) as response:
        async for line in response.content:
            if not wait_s and WORD.encode() in line:
                wait_s = time.monotonic() - began
            if line.startswith(b"data: {") and (usage := json.loads(line[6:]).get("usage")):
                tokens = usage["prompt_tokens"]
    if not (wait_s and tokens):
        raise WrongReplyError(f"HTTP {response.status}, with no word or no usage")
    return wait_s, tokens


@contextmanager
def _model() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "weightless")
        subprocess.run([python(), FRONT / "make_model.py", model], check=True, stdout=2)
        (model / "script.json").write_text(json.dumps({"reply": f" {WORD} {WORD}"}))
        yield model


@contextmanager
def _vllm(name: str, model: Path) -> Iterator[RunningServer]:
    with running_vllm(name, model, LAUNCH) as server:
        yield RunningServer(server.url, Tree(server.pid))
