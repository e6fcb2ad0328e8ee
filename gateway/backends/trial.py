"""A small request that any working backend answers."""

import asyncio
from contextlib import aclosing

from gateway.backends.base import Backend
from gateway.errors import BackendTimeoutError
from gateway.fit.capabilities import Capabilities
from gateway.reply.expectation import Expectation
from gateway.reply.reader import ReplyReader

TRIAL_S = 30
TRIAL_TOKENS = 24


async def try_out(backend: Backend, model: str, known: Capabilities) -> None:
    """Raises BackendError if it fails, or writes garbage."""
    payload = {
        "model": model,
        "messages": [{"role": "user", "content": "Count to five."}],
        "max_tokens": TRIAL_TOKENS,
    }
    hides_unk = known.family.hides_unk and not known.raw_tokens
    reader = ReplyReader(Expectation(None, starts_in_thought=False, hides_unk=hides_unk), [])
    try:
        async with asyncio.timeout(TRIAL_S):
            async with aclosing(
                backend.chat(payload, {"X-Request-Id": "trial"}, [], raw=known.raw_tokens)
            ) as batches:
                async for chunks in batches:
                    for chunk in chunks:
                        reader.feed(chunk)
    except TimeoutError:
        raise BackendTimeoutError(f"A short reply took over {TRIAL_S} s.") from None
    reader.close()
