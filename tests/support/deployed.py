"""Real processes: a gateway that is run as an operator runs it, and Redis."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.commands import COMMAND
from tests.support.serving import Client, free_port, wait_until


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Deployed(Client):
    def __init__(self, shared, *, env=None, stdout=None, **config):
        self.shared, self.config = shared, config
        self.folder = Path(tempfile.mkdtemp(dir=shared))
        self.spool = shared / "spool"
        self.spool.mkdir(exist_ok=True)
        self.file = self.folder / "config.yaml"
        self.write()
        with (self.folder / "out").open("w") as out, (self.folder / "err").open("w") as err:
            self.process = subprocess.Popen(
                [COMMAND, "serve", "--port=0", f"--config={self.file}"],
                stdout=stdout or out,
                stderr=err,
                env=os.environ | (env or {}),
                process_group=0,
            )

    def __enter__(self):
        workers = self.config.get("server", {}).get("workers", 1)
        looks = workers * len(self.config["backends"])
        try:
            wait_until(lambda: self.process.poll() is not None or self.said(" is up") >= looks, 90)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        super().__init__(re.search(r"Listening on (\S+)", self.log)[1])
        return self

    def __exit__(self, *_):
        with self.process, suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    @property
    def log(self):
        return (self.folder / "err").read_text()

    @property
    def lines(self):
        return [json.loads(line) for line in (self.folder / "out").read_text().splitlines()]

    @property
    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def children(self, word):
        found = []
        for child in self.family:
            with suppress(psutil.Error):
                found += [child] * (word in " ".join(child.cmdline()))
        return found

    def said(self, text):
        return self.log.count(text)

    def write(self, **changes):
        config = self.config | changes
        config["server"] = {"spool_dir": str(self.spool)} | config.get("server", {})
        config["store"] = {"dir": str(self.shared / "store")} | config.get("store", {})
        media = config.get("media", {})  # the aligner would load a model
        config["media"] = media | {"speech": {"align": False} | media.get("speech", {})}
        self.file.write_text(json.dumps(config))

    def reload(self, **changes):
        """Whether the config was taken."""
        self.write(**changes)
        return self.hang_up()

    def hang_up(self):
        workers = self.config.get("server", {}).get("workers", 1)
        taken, refused = self.said("is in use") + workers, self.said("was refused") + 1
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.said("is in use") >= taken or self.said("was refused") >= refused)
        return self.said("is in use") >= taken


class RedisServer:
    """It keeps nothing on disk, so it comes back empty."""

    PASSWORD = "redis-password"

    def __init__(self):
        self._program = os.environ.get("REDIS_SERVER") or shutil.which("redis-server")
        assert self._program, "install redis-server, or set REDIS_SERVER to it or to valkey-server"
        self.port = free_port()
        self.url = f"redis://:{self.PASSWORD}@127.0.0.1:{self.port}/0"

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(
            [self._program, *flags, "--requirepass", self.PASSWORD], stdout=subprocess.DEVNULL
        )
        wait_until(self._listens)
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
