"""Run the installed command as a user does."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.serving import Client, wait_until

ROOT = Path(__file__).parent.parent.parent
COMMAND = Path(sys.executable).with_name("omni-gateway")


def run(*command, env=None, **options):
    environment = os.environ | (env or {})
    return subprocess.run(
        command, capture_output=True, text=True, timeout=900, env=environment, **options
    )


def succeed(*command, **options):
    """Run a command that must exit with 0, and return its standard output."""
    done = run(*map(str, command), **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


@contextmanager
def serving(*flags, log, command=COMMAND, start_s=60):
    """Yields a client and the process."""
    with (
        log.open("w") as output,
        subprocess.Popen(
            [command, "serve", "--port=0", *flags],
            stdout=subprocess.DEVNULL,
            stderr=output,
            cwd=log.parent,
        ) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or " is up" in log.read_text(), start_s)
            assert process.poll() is None, log.read_text()
            yield Client(re.search(r"Listening on (\S+)", log.read_text())[1]), process
        finally:
            process.terminate()


def offline_environment(home):
    """An environment in which a tool reports to nobody, downloads nothing and leaves nothing."""
    switches = ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK", "VLLM_NO_USAGE_STATS")
    return dict.fromkeys(switches, "1") | {"HOME": str(home), "NO_PROXY": "127.0.0.1"}
