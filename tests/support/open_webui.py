"""Open WebUI in front of a gateway, set up as docs/compatibility.md says."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import offline_environment
from tests.support.serving import Client, free_port, wait_until


@contextmanager
def running_open_webui(gateway, folder, *, background_tasks=True):
    """Its background tasks ask the model for a title, tags and follow-up questions."""
    program = Path(os.environ["TOOLS"], "open-webui-0.12.4/bin/open-webui")
    documented = {
        "OPENAI_API_BASE_URL": f"{gateway.url}/v1",
        "OPENAI_API_KEY": "unused",
        "AUDIO_STT_ENGINE": "openai",
        "AUDIO_STT_OPENAI_API_BASE_URL": f"{gateway.url}/v1",
        "AUDIO_STT_MODEL": "omni",
        "BYPASS_PYDUB_PREPROCESSING": "true",
    }
    alone = {"OFFLINE_MODE": "true", "DATA_DIR": str(folder), "RAG_EMBEDDING_ENGINE": "openai"}
    # Each of these has OpenAI's own address as its default.
    for service in ("RAG", "AUDIO_TTS", "IMAGES", "IMAGES_EDIT"):
        alone[f"{service}_OPENAI_API_BASE_URL"] = f"{gateway.url}/v1"
    off = (
        "WEBUI_AUTH",
        "ENABLE_OLLAMA_API",
        "ANONYMIZED_TELEMETRY",
        "ENABLE_EVALUATION_ARENA_MODELS",
    )
    if not background_tasks:
        off += tuple(f"ENABLE_{task}_GENERATION" for task in ("TITLE", "TAGS", "FOLLOW_UP"))
    port, log = free_port(), folder / "log"
    client = Client(f"http://127.0.0.1:{port}")
    command = [program, "serve", "--host=127.0.0.1", f"--port={port}"]
    env = (
        os.environ | offline_environment(folder) | documented | alone | dict.fromkeys(off, "false")
    )
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=env, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or client.answers("/health"), 600)
            assert process.poll() is None, log.read_text()[-4000:]
            yield client
        finally:
            process.kill()
