"""Make a reply of several choices from one call for each, on a server that cannot."""

from collections.abc import Callable
from contextlib import aclosing

from gateway.backends.base import RawReply
from gateway.core.errors import BackendError
from gateway.core.events import Note, usage_of
from gateway.core.plain import chunks_of
from gateway.core.request import Json
from gateway.parsing.fields import parse_usage


def each_choice(payload: Json, call: Callable[[Json], RawReply]) -> RawReply:
    """Yield the payload's `n` choices, one after another, as the chunks of one reply."""
    return call(payload) if (payload.get("n") or 1) == 1 else _in_turn(payload, call)


async def _in_turn(payload: Json, call: Callable[[Json], RawReply]) -> RawReply:
    single = {key: value for key, value in payload.items() if key != "n"}
    seed, prompt_tokens, completion_tokens = payload.get("seed"), 0, 0
    for index in range(payload["n"]):
        if isinstance(seed, int) and seed >= 0:  # or every choice would be the same
            single["seed"] = seed + index
        usage = None
        async with aclosing(call(single)) as batches:
            async for batch in batches:
                if isinstance(batch, Note):
                    yield batch
                    continue
                for chunk in (chunks := chunks_of(batch)):
                    usage = parse_usage(chunk.pop("usage", None)) or usage
                    _renumber(chunk, index)
                yield chunks
        if usage:
            prompt_tokens = usage.prompt_tokens
            completion_tokens += usage.completion_tokens
    yield [{"choices": [], "usage": usage_of(prompt_tokens, completion_tokens)}]


def _renumber(chunk: Json, index: int) -> None:
    match chunk.get("choices"):
        case [dict() as choice]:
            choice["index"] = index
        case [] | None:
            pass
        case _:
            raise BackendError("The backend's reply does not have the one choice that it should.")
