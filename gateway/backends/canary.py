"""Send a canary: a small request that any working backend answers."""

import asyncio
from contextlib import aclosing

from gateway.backends.base import Backend
from gateway.core.errors import BackendBusyError, BackendTimeoutError, DegenerateOutputError
from gateway.core.events import Note
from gateway.core.plain import chunks_of
from gateway.parsing.choice import ParserConfig
from gateway.parsing.parser import ChatParser
from gateway.planning.capabilities import Capabilities

CANARY_TIMEOUT_S = 30
CANARY_TOKENS = 24


async def send_canary(backend: Backend, model: str, capabilities: Capabilities) -> None:
    """Ask for a short reply. Raises `BackendError` if it fails, is late or is degenerate."""
    payload = {
        "model": model,
        "messages": [{"role": "user", "content": "Count to five."}],
        "max_tokens": CANARY_TOKENS,
    }
    hides_unk = capabilities.family.hides_unk and not capabilities.raw_tokens
    parser = ChatParser(ParserConfig(None, starts_in_reasoning=False, hides_unk=hides_unk))
    try:
        async with asyncio.timeout(CANARY_TIMEOUT_S):
            async with aclosing(
                backend.chat(payload, {"X-Request-Id": "trial"}, raw=capabilities.raw_tokens)
            ) as batches:
                async for batch in batches:
                    for chunk in () if isinstance(batch, Note) else chunks_of(batch):
                        parser.feed(chunk)
                    _check_output(parser)
    except BackendBusyError:
        return  # it is serving others
    except TimeoutError:
        raise BackendTimeoutError(f"A short reply took over {CANARY_TIMEOUT_S} s.") from None
    parser.close()
    _check_output(parser)


def _check_output(parser: ChatParser) -> None:
    if parser.runs:
        raise DegenerateOutputError("The model wrote one token over and over.")
