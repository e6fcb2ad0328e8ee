"""The soak's processes, what is done to them, and what is measured of them."""

import asyncio
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
from redis import Redis

from gateway.workers.pool import default_size
from tests.soak.clients import KEY
from tests.support.commands import ROOT
from tests.support.deployed import Deployed, RedisServer
from tests.support.serving import Client, free_port, wait_until

CYCLE_S = 60
SWEEP_S = 40
MIB = 2**20


class BackendProcess:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [sys.executable, "-m", "tests.soak.backend", str(self.port)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=ROOT)
        wait_until(lambda: Client(self.url).answers("/health"), 60)
        return self

    def stop(self):
        with self.process:
            self.process.kill()


class Rig(ExitStack):
    """Two replicas, one of them with two workers, before three backends and a Redis."""

    def open(self, folder, streams):
        self.folder, self.faults = folder, Counter()
        self.redis, self.backends = RedisServer(), [BackendProcess() for _ in range(3)]
        for server in self.redis, *self.backends:
            self.callback(server.start().stop)
        limits = {"requests_per_minute": 10**6, "tokens_per_minute": 10**9}
        config = {
            "backends": [
                {"name": name, "url": backend.url, "max_in_flight": streams // 2 + 16}
                for name, backend in zip("abc", self.backends, strict=True)
            ],
            "keys": [{"name": "soak", "key": KEY, "max_concurrent": 2 * streams + 64, **limits}],
            "redis": {"url": self.redis.url},
            "timeouts": {"silence_s": 8},
            "store": {"ttl_s": SWEEP_S},
            "breaker": {"cooldown_s": 2},
            # Small, so that the warm-up fills them.
            "media": {
                "cache": {"dir": str(folder / "cache"), "memory_bytes": MIB, "disk_bytes": 16 * MIB}
            },
        }
        self.gateways = [
            self.enter_context(Deployed(folder, server={"workers": n, "stall_s": 12}, **config))
            for n in (1, 2)
        ]
        self.servers = [psutil.Process(each.process.pid) for each in self.gateways]
        self.servers += self.gateways[1].children("spawn_main")
        return self

    async def misbehave(self, cycle):
        """For one cycle. Each backend has its turn at dying and at stalling."""
        dies, stalls = self.backends[cycle % 3], self.backends[(cycle + 1) % 3]
        began = asyncio.get_running_loop().time()
        for at_s, name, fault in (
            (12, "backend killed", dies.stop),
            (16, "media workers killed", self.kill_media_workers),
            (18, None, dies.start),
            (26, "Redis killed", self.redis.stop),
            (30, None, self.redis.start),
            (34, "backend stalled", lambda: stalls.process.send_signal(signal.SIGSTOP)),
            (46, None, lambda: stalls.process.send_signal(signal.SIGCONT)),
            (50, "media workers killed", self.kill_media_workers),
            (54, "config reloaded", lambda: self.reload(cycle)),
            (CYCLE_S, None, int),
        ):
            await asyncio.sleep(began + at_s - asyncio.get_running_loop().time())
            await asyncio.to_thread(fault)
            self.faults.update([name] if name else [])

    def kill_media_workers(self):
        for gateway in self.gateways:
            for worker in gateway.children("workers.main"):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()

    def reload(self, cycle):
        """It changes enough to replace every backend's connections and the media service."""
        for gateway in self.gateways:
            media = gateway.config["media"] | {"max_queue": 300 + cycle}
            assert gateway.reload(media=media, breaker={"cooldown_s": 2, "failures": 4 + cycle})

    def total(self, metric):
        return sum(gateway.with_key(KEY).metric(metric) for gateway in self.gateways)

    def memory_mib(self):
        return [round(server.memory_info().rss / MIB) for server in self.servers]

    def at_rest(self):
        """What is still held. The supervisor's folder of metrics is not a request's."""
        folders = [*(self.folder / "spool").iterdir(), *self.folder.glob("store/work/*")]
        stored = self.folder.glob("store/*/*/*")
        with Redis.from_url(self.redis.url) as redis:
            leases = redis.zcard("omni-gateway:key:soak:leases")
        return {
            "memory_mib": self.memory_mib(),
            # Each idle media worker is reached by one, and they come and go with the faults.
            "descriptors": [s.num_fds() - len(_media_workers(s)) for s in self.servers],
            "threads": [server.num_threads() for server in self.servers],
            "left": {
                "surplus media workers": sum(
                    max(0, len(_media_workers(s)) - 2 * default_size()) for s in self.servers
                ),
                "temporary folders": sum(not any(each.glob("*.db")) for each in folders),
                "stored files": sum(
                    _outstays(each) for each in stored if each.parent.name != "keys"
                ),
                "leases": leases,
                "requests": self.total("requests_running"),
                "slots": self.total("backend_in_flight"),
                "queued": self.total("queue_depth"),
            },
        }


def _outstays(path):
    """Content that was being read when its file was deleted waits for the store's next sweep."""
    with suppress(FileNotFoundError):
        return path.parent.name != "content" or time.time() - path.stat().st_ctime > SWEEP_S + 5
    return False


def _media_workers(server):
    return [child for child in server.children() if "workers.main" in str(child.cmdline())]
