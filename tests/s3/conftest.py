"""Real MinIO on loopback, in place of moto."""

import os
import signal
import subprocess

import pytest

from tests.support.s3 import KEY_ID, SECRET
from tests.support.serving import Client, free_port, wait_until


class MinioServer:
    """It can stop and come back, with its data and on the same port."""

    def __init__(self, folder):
        self._folder = folder
        self._address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"

    def start(self):
        command = os.environ.get("MINIO", "minio"), "server", "--quiet"
        flags = f"--address={self._address}", f"--certs-dir={self._folder}/certs"
        variables = {
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(self._folder),
            "PATH": os.environ["PATH"],
        }
        self._process = subprocess.Popen([*command, *flags, self._folder / "data"], env=variables)
        wait_until(lambda: Client(self.url).answers("/minio/health/cluster"), 60)
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = MinioServer(tmp_path_factory.mktemp("minio")).start()
    yield server
    server.stop()


@pytest.fixture
def place(in_bucket):
    return in_bucket
