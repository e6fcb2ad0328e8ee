"""`demo`: serve the built-in model and ask it about a sample video. Needs no GPU."""

import asyncio
import shlex
import socket
import sys
from pathlib import Path

from gateway.cli.ask import ask
from gateway.cli.serve import address_of, listen
from gateway.config.backends import LocalSettings
from gateway.config.settings import Settings, TelemetrySettings
from gateway.core.errors import ConfigError
from gateway.server.process import Server
from gateway.telemetry.log import logging_to_stderr

SAMPLE = Path(__file__).with_name("sample.mp4")
QUESTION = "What happens in this video?"


def run() -> None:
    settings = Settings(local=LocalSettings(), telemetry=TelemetrySettings(request_log=False))
    server = settings.server
    try:
        listener = listen(server.host, server.port, server.stall_s)
    except ConfigError:
        listener = listen(server.host, 0, server.stall_s)
    with logging_to_stderr(), listener:
        asyncio.run(_serve_and_ask(Server(settings), listener))


async def _serve_and_ask(server: Server, listener: socket.socket) -> None:
    url, command = address_of(listener), shlex.quote(sys.argv[0])
    serving = asyncio.create_task(server.serve([listener]))
    try:
        print(f'\n$ {command} ask {SAMPLE.name} "{QUESTION}"\n', flush=True)
        await ask(url, [str(SAMPLE)], QUESTION, {"max_tokens": 160})
        print(
            "\nThat answer came from a small CPU model, not from Nemotron Omni. To use your vLLM:"
            f"\n\n    {command} serve --backend http://YOUR-GPU:8000/v1\n\n"
            "Then set base_url to http://127.0.0.1:8080/v1 in your OpenAI client.",
            flush=True,
        )
        # With nobody at a terminal to stop it, the demo ends by itself.
        if sys.stdin.isatty() and sys.stdout.isatty():
            print(
                f"\nStill serving the small model; Ctrl-C stops it. In another terminal, try:\n\n"
                f'    {command} ask --url {url} YOUR-FILE "What is this?"'
            )
            await asyncio.shield(serving)
    finally:
        server.stop()
        await serving
