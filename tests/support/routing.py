"""Upstreams with no server, and requests routed among them on a clock that the test holds."""

import json

from gateway.config.backends import BackendSettings
from gateway.config.settings import BreakerSettings
from gateway.engine.attempts import Attempts
from gateway.engine.interface import PreparedRequest
from gateway.formats.chat.decode import decode_chat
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
