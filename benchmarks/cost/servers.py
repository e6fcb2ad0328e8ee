"""Start the gateway, its peers and the mock backend on loopback, with no downloads or telemetry."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.cost.backend import MODEL
from benchmarks.cost.tree import Tree
from tests.support.serving import Client, free_port

START_S = 180
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM needs one, so the gateway checks it too
GATEWAY, LITELLM, ROUTER, RELAY = "omni-gateway", "LiteLLM proxy", "vllm-router", "bare relay"
# What the gateway finds on a real Omni server with parsers. Rebuilding the text from token ids
# is the dearest way in which it reads a reply.
OMNI = {
    "family": "nemotron-omni",
    "limits": {"image": 8, "video": 1, "audio": 1},
    "reasoning_parser": True,
    "tool_parser": True,
    "raw_tokens": True,
    "thinking": True,
    "request_media_kwargs": True,
    "video_pruning_rate": 0,
    "max_decoded_bytes": 0,
    "max_in_flight": 512,
}


@dataclass
class RunningServer:
    url: str
    tree: Tree
    start_s: float = 0  # from the command to its first 200


Starter = Callable[[str], AbstractContextManager[RunningServer]]  # given the backend's URL


def environment() -> dict[str, str]:
    # Without compiled files, every start would compile each module that it imports.
    kept = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}


def program(venv: str, name: str) -> Path:
    """scripts/benchmark installs each peer, and names its venv in this variable."""
    return Path(os.environ[venv], "bin", name)


@contextmanager
def running(
    command: Sequence[object], port: int, ready: str, start_s: float = START_S
) -> Iterator[RunningServer]:
    client, began = Client(f"http://127.0.0.1:{port}"), time.monotonic()
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=environment(), process_group=0
        ) as process,
    ):
        try:
            while not client.answers(ready):
                if process.poll() is not None or time.monotonic() - began > start_s:
                    log.seek(0)
                    said = log.read()[-3000:].decode(errors="replace")
                    raise SystemExit(f"{command[0]} did not start:\n{said}")
                time.sleep(0.01)
            yield RunningServer(client.url, Tree(process.pid), time.monotonic() - began)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def backend() -> AbstractContextManager[RunningServer]:
    port = free_port()
    return running([sys.executable, "-m", "benchmarks.cost.backend", port], port, "/health")


def gateway(
    url: str, capabilities: dict[str, Any] = OMNI, **media: object
) -> AbstractContextManager[RunningServer]:
    return configured_gateway({"backends": [{"url": url, **capabilities}], "media": media})


@contextmanager
def configured_gateway(config: dict[str, Any], start_s: float = START_S) -> Iterator[RunningServer]:
    """With an empty cache and store, and otherwise its defaults: metrics and the log are on."""
    with tempfile.TemporaryDirectory() as folder:
        config = config | {
            "keys": [{"name": "benchmark", "key": KEY}, *config.get("keys", ())],
            "server": {"spool_dir": folder, **config.get("server", {})},
            "store": {"dir": f"{folder}/store"},
            "media": {"cache": {"dir": f"{folder}/cache"}, **config["media"]},
        }
        file, port = Path(folder, "config.yaml"), free_port()
        file.write_text(json.dumps(config))
        command = [sys.executable, "-m", "gateway", "serve", f"--config={file}", f"--port={port}"]
        with running(command, port, "/ready", start_s) as server:
            yield server


@contextmanager
def litellm(url: str) -> Iterator[RunningServer]:
    route = {"model": f"hosted_vllm/{MODEL}", "api_base": f"{url}/v1", "api_key": "unused"}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"telemetry": False},
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file)
        file.flush()
        port = free_port()
        flags = f"--config={file.name}", "--host=127.0.0.1", f"--port={port}"
        command = [program("LITELLM_VENV", "litellm"), *flags]
        with running(command, port, "/health/readiness") as server:
            yield server


def router(url: str) -> AbstractContextManager[RunningServer]:
    port = free_port()
    flags = "--host=127.0.0.1", f"--port={port}", f"--worker-urls={url}", "--log-level=warning"
    metrics = "--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"
    return running([program("ROUTER_VENV", "vllm-router"), *flags, *metrics], port, "/health")


def relay(url: str) -> AbstractContextManager[RunningServer]:
    port = free_port()
    return running([sys.executable, "-m", "benchmarks.cost.relay", port, url], port, "/health")


PROXIES: dict[str, Starter] = {GATEWAY: gateway, LITELLM: litellm, ROUTER: router, RELAY: relay}
