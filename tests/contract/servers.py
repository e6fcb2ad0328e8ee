"""Start real vLLM with no GPU. scripts/contract installs it and sets VLLM_VENV."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.config.profiles import profile_named
from gateway.config.recipes import arguments, launch_for
from tests.support import refusals
from tests.support.serving import Client, free_port, wait_until

FRONT = Path(__file__).with_name("front")
NEWEST = "0.35.0"
START_S = 600
PARSERS = "--reasoning-parser nemotron_v3 --enable-auto-tool-choice --tool-call-parser qwen3_coder"
SERVER_VIDEO = {"fps": 2, "num_frames": 256}


@dataclass
class Launch:
    flags: list[str]
    trusted: bool = False
    hidden: tuple[str, ...] = ()  # modules that the server cannot import
    served_name: str = "omni"


LAUNCHES = {
    "bare": Launch(
        [
            f"--max-model-len={refusals.CONTEXT}",
            f"--limit-mm-per-prompt={json.dumps(refusals.LIMITS)}",
        ]
    ),
    "parsers": Launch(["--max-model-len=131072", *PARSERS.split()], trusted=True),
    # The stock image lacks vllm[audio]. torchcodec would decode sound with a system's FFmpeg.
    "no audio": Launch(
        [
            "--max-model-len=131072",
            "--allowed-local-media-path=/",
            "--video-pruning-rate=0.8",
            '--media-io-kwargs={"video": {"fps": 1, "num_frames": 100}}',
            '--default-chat-template-kwargs={"enable_thinking": false}',
        ],
        hidden=("av", "soundfile", "soxr", "resampy", "torchcodec"),
    ),
    "recipe": Launch([], trusted=True),
    "pruning": Launch(
        [
            "--max-model-len=131072",
            "--video-pruning-rate=0.5",
            "--chat-template-content-format=string",
            f"--media-io-kwargs={json.dumps({'video': SERVER_VIDEO})}",
        ],
    ),
}


class Vllm(Client):
    def __init__(self, url, name, log, takes_kwargs):
        super().__init__(url)
        self.name, self.log, self.takes_kwargs = name, log, takes_kwargs
        self.entry = {"url": url}


def python():
    return Path(os.environ["VLLM_VENV"], "bin/python")


def version():
    (listing,) = python().parent.parent.glob("lib/*/site-packages/vllm-*.dist-info")
    return listing.stem.removeprefix("vllm-")


def recipe_flags():
    """What `omni-gateway recipe dgx-spark` gives this version, but for the port."""
    launch = launch_for(profile_named("dgx-spark"), published=False, vllm=version())
    return [word for flag in list(arguments(launch))[1:] for word in flag]


def environment(folder):
    # The model has no weights and needs no network.
    return os.environ | {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_TARGET_DEVICE": "cpu",
        "TORCHDYNAMO_DISABLE": "1",
        "OMP_NUM_THREADS": "1",
        "HF_MODULES_CACHE": str(folder / "modules"),
        "VLLM_CACHE_ROOT": str(folder / "cache"),
    }


def has_trust_flag():
    (site,) = python().parent.parent.glob("lib/*/site-packages/vllm/entrypoints")
    return any("trust_request_mm_kwargs" in file.read_text() for file in site.rglob("cli_args.py"))


@contextmanager
def running_vllm(name, model, launch=None):
    launch, port, log = launch or LAUNCHES[name], free_port(), model.parent / f"{name}.log"
    trust = (
        ["--trust-request-mm-kwargs"]
        if launch.trusted and name != "recipe" and has_trust_flag()
        else []
    )
    hide = f"import runpy, sys; sys.modules.update(dict.fromkeys({launch.hidden}))"
    script = f"{hide}; runpy.run_path({str(FRONT / 'front.py')!r}, run_name='__main__')"
    command = [python(), "-c", script, "serve", model, "--host=127.0.0.1", f"--port={port}"]
    command += [f"--served-model-name={launch.served_name}", "--trust-remote-code", *trust]
    command += recipe_flags() if name == "recipe" else launch.flags
    server = Vllm(f"http://127.0.0.1:{port}", name, log, launch.trusted or not has_trust_flag())
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, env=environment(model.parent), stdout=output, stderr=output
        ) as run,
    ):
        server.pid = run.pid
        try:
            wait_until(lambda: run.poll() is not None or server.answers("/health"), START_S, 0.25)
            assert run.poll() is None, log.read_text()[-4000:]
            yield server
        finally:
            run.kill()
