"""Upstreams with no server, and requests routed among them on a clock that the test holds."""

import asyncio
import json

from gateway.config.backends import BackendSettings
from gateway.config.settings import BreakerSettings, RoutingSettings
from gateway.core.errors import UnavailableError
from gateway.core.request import Text
from gateway.core.telemetry import BackendCall
from gateway.engine.attempts import Attempts
from gateway.engine.interface import PreparedRequest, user_request
from gateway.formats.chat.decode import decode_chat
from gateway.routing.dispatcher import Dispatcher
from gateway.routing.upstream import Upstream


def pool(*entries):
    upstreams = []
    for name, keys in zip("abcd", entries, strict=False):
        entry = BackendSettings(url="http://gpu", **{"family": "nemotron-omni"} | keys)
        upstreams.append(Upstream(name, None, entry, BreakerSettings()))
        upstreams[-1].up = True
    return upstreams


def speed(prefill=10_000, decode=100):
    return {"speed": {"prefill_tps": prefill, "decode_tps": decode}}


def routing(upstreams, *texts, **fields):
    roles = ("user", "assistant") * 9
    messages = [{"role": r, "content": t} for r, t in zip(roles, texts or ["Hi"], strict=False)]
    request = decode_chat(json.dumps({"messages": messages, **fields}).encode(), 2**24)
    return Attempts(PreparedRequest(request, upstreams, upstreams)).plan()


def acquire(router, upstreams, *texts, now=0, **fields):
    asked = routing(upstreams, *texts, **fields)
    return router.acquire(asked, router.shortlist(asked), now)


def serve(router, upstreams, *texts, now=0, **fields):
    """Route a request, release it with nothing learned, and return its backend's name."""
    lease = acquire(router, upstreams, *texts, now=now, **fields)
    lease.upstream.load.release(lease.in_flight, now)
    return lease.upstream.name


class Traffic:
    """Requests whose leases end one at a time, the oldest first, when the test says so."""

    def __init__(self, *entries, **settings):
        self.upstreams = pool(*entries or [{"max_in_flight": 1}])
        self.dispatcher = Dispatcher(RoutingSettings(**settings))
        self.served, self.refused, self.leases, self._tasks = [], [], [], []

    async def send(self, principal, count=1, *, name=None, output=10, retry=False, only=None):
        upstreams = self.upstreams if only is None else [self.upstreams[only]]
        prepared = PreparedRequest(user_request(Text("Hi")), upstreams, upstreams)
        for number in range(count):
            attempts = Attempts(prepared, principal)
            routing = [attempts.plan() for _ in range(1 + retry)][-1]
            asking = self._ask(routing, name or principal.name, number, output)
            self._tasks.append(asyncio.create_task(asking))
        await self._settle()

    async def end(self, count=1, at=0):
        """End some leases, and return whose requests took their slots."""
        before = len(self.served)
        for _ in range(count):
            self.dispatcher.release(self.leases.pop(at))
            await self._settle()
        return self.served[before:]

    async def cancel(self):
        for task in self._tasks:
            task.cancel()
        await self._settle()

    async def _ask(self, routing, name, number, output):
        try:
            lease = self.dispatcher.take(routing) or await self.dispatcher.wait(routing)
        except UnavailableError as error:
            self.refused.append((name, number))
            self.retry_after_s = error.retry_after_s
            return
        lease.call = BackendCall("a", "vllm", "chat", "omni", tokens={"text": 20, "output": output})
        self.served.append(name)
        self.leases.append(lease)

    async def _settle(self):
        for _ in range(4):
            await asyncio.sleep(0)
