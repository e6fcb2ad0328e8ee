"""A video's whole cost in the gateway: its first request, a follow-up, and memory."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import WrongReplyError, by_id, chat_body, cost_of, inline
from benchmarks.cost.clips import LONG, PHONE, WEB, unseen
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, RunningServer, environment, gateway, program

CLIPS = {"Phone": PHONE, "Web": WEB, "Long": LONG}
Loader = Callable[[Path], tuple[int, float]]  # the frames, and the CPU seconds
_LEAST_TOKENS_A_FRAME = 130  # Omni takes about 140


def video_body(video: bytes, text: str = "What happens?", **fields: object) -> bytes:
    return chat_body(inline("video", "video/mp4", video), text=text, **fields)


async def warm_up(bench: Bench, server: RunningServer, words: int = 16) -> None:
    """Workers start when they are first needed, which is not a cost of each request."""
    clip = bench.clips.path(replace(PHONE, seconds=20)).read_bytes()
    await bench.driver.ask(server, video_body(unseen(clip)), words)


async def video(bench: Bench) -> list[Figure]:
    figures = []
    with (
        gateway(bench.backend.url, workers=1) as server,  # one thread, like its peers
        loader(program("VLLM_VENV", "python"), "opencv") as opencv,
        loader(Path(sys.executable), "decord") as decord,
    ):
        await warm_up(bench, server)
        for name, recipe in CLIPS.items():
            path, figure = bench.clips.path(recipe), Figure(f"{name} clip", "CPU s", charted=True)
            for _ in range(bench.runs):
                asking = bench.driver.ask(server, video_body(unseen(path.read_bytes())))
                cost, reply = await cost_of(server, asking)
                figure.add(GATEWAY, cost.cpu_s)
                tokens = msgspec.json.decode(reply)["gateway"]["media_tokens"]
                for peer, load in (("vLLM's OpenCV loader", opencv), ("decord", decord)):
                    frames, cpu_s = load(path)
                    if tokens < frames * _LEAST_TOKENS_A_FRAME:
                        raise WrongReplyError(f"{tokens} tokens, and {peer} took {frames} frames")
                    figure.add(peer, cpu_s)
            figures.append(figure)
    return figures


async def split(bench: Bench) -> list[Figure]:
    wait, cpu = (Figure("Phone clip, shared among idle cores", unit) for unit in ("s", "CPU s"))
    clip = bench.clips.path(PHONE).read_bytes()
    with gateway(bench.backend.url) as usual, gateway(bench.backend.url, workers=1) as alone:
        for server in (usual, alone):
            await warm_up(bench, server)
        for _ in range(bench.runs):
            for name, server in ((GATEWAY, usual), ("on one core", alone)):
                cost, _ = await cost_of(server, bench.driver.ask(server, video_body(unseen(clip))))
                wait.add(name, cost.wall_s)
                cpu.add(name, cost.cpu_s)
    return [wait, cpu]


async def follow_up(bench: Bench) -> list[Figure]:
    again = Figure("Follow-up on the phone clip, inline", "CPU ms", charted=True)
    stored = Figure("Follow-up on the phone clip, by file_id", "CPU ms")
    path, ask = bench.clips.path(PHONE), bench.driver.ask
    with gateway(bench.backend.url, workers=1) as server:  # the cheapest first request
        await warm_up(bench, server)
        file_id = await bench.driver.upload(server, path)
        await ask(server, chat_body(by_id(file_id)))
        for _ in range(bench.runs):
            clip = unseen(path.read_bytes())
            first, _ = await cost_of(server, ask(server, video_body(clip)))
            for figure, body in (
                (again, video_body(clip, "And then?")),
                (stored, chat_body(by_id(file_id), text="And then?")),
            ):
                cost, _ = await cost_of(server, ask(server, body))
                figure.add(GATEWAY, cost.cpu_s * 1e3)
                figure.add("the first request", first.cpu_s * 1e3)
    return [again, stored]


async def memory(bench: Bench) -> list[Figure]:
    worker = Figure("One-hour 1080p upload with sound, largest worker", "peak MB")
    growth = Figure("The same, over a six-minute upload's", "ratio")
    own = Figure("The same upload, server process", "peak MB")
    for _ in range(bench.runs):
        hour, minutes = [await _peaks_mb(bench, seconds) for seconds in (3600, 360)]
        worker.add(GATEWAY, max(hour[1:]))
        growth.add(GATEWAY, max(hour[1:]) / max(minutes[1:]))
        own.add(GATEWAY, hour[0])
        own.add("six minutes", minutes[0])
    return [worker, growth, own]


async def _peaks_mb(bench: Bench, seconds: int) -> list[float]:
    path = bench.clips.path(replace(PHONE, seconds=seconds, sound=True))
    with gateway(bench.backend.url) as server:
        await bench.driver.ask(server, chat_body(by_id(await bench.driver.upload(server, path))))
        return server.tree.peaks_mb()


@contextmanager
def loader(python: Path, name: str) -> Iterator[Loader]:
    # One thread is their cheapest way to decode.
    env = environment() | {"OPENCV_FFMPEG_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    command = [str(python), "-P", str(Path(__file__).with_name("loaders.py")), name]
    pipe = subprocess.PIPE  # but not for errors: decord logs hundreds about its seeks
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, env=env
    ) as process:

        def load(path: Path) -> tuple[int, float]:
            assert process.stdin
            assert process.stdout
            print(path, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("loaded "):
                    return int(line.split()[1]), float(line.split()[2])
            raise WrongReplyError(f"{name} ended before it had loaded {path.name}")

        yield load
