"""A stand-in in a process of its own, whose answer shows what it was sent."""

import asyncio
import hashlib
import logging
import sys
import uuid
from collections import deque
from itertools import chain

import msgspec
from aiohttp import web

from gateway.core.events import usage_of
from tests.support.continuing import HEADER, TOKEN, Continuing, prompt_of
from tests.support.stand_in import delta, stream_response


def word(seed, number, letters=8):
    return f" {hashlib.shake_128(f'{seed} {number}'.encode()).hexdigest(letters // 2)}"


def right_answer(script, kinds):
    words = (word(script["seed"], n, script.get("letters", 8)) for n in range(script["words"]))
    return f"Saw {sorted(kinds)}:{''.join(words)}"


class Scripted(Continuing):
    async def _reply(self, request, body, prompt_tokens):
        if "seed" not in (script := body.get("vllm_xargs") or {}):
            return await super()._reply(request, body, prompt_tokens)
        kinds, prompt = [item.kind for item in self.seen], prompt_of(body)
        opening = f"About {script['seed']}\n</think>\n{right_answer(script | {'words': 0}, kinds)}"
        words = (word(script["seed"], n, script.get("letters", 8)) for n in range(script["words"]))
        pieces = _rest(chain(["<think>\n", opening], words), prompt.rpartition(HEADER)[2])
        read, written = len(TOKEN.findall(prompt)), 0
        if not body.get("stream"):
            choice = {"index": 0, "message": {"content": "".join(pieces)}, "finish_reason": "stop"}
            usage = usage_of(read, script["words"])
            return web.json_response(delta() | {"choices": [choice], "usage": usage})
        response, head = await stream_response(request, []), {"id": uuid.uuid4().hex}
        for text in pieces:
            written += len(TOKEN.findall(text))
            await response.write(b"data: %s\n\n" % msgspec.json.encode(delta(content=text) | head))
            await asyncio.sleep(script["pause_s"])
        ending = msgspec.json.encode(delta("stop") | head | {"usage": usage_of(read, written + 1)})
        await response.write(b"data: %s\n\ndata: [DONE]\n\n" % ending)
        return response


def right_usage(body, turn):
    return usage_of(len(TOKEN.findall(prompt_of(body))), len(TOKEN.findall(turn)) + 1)


def _rest(pieces, written):
    """Yield the pieces of the turn that follow what the prompt has of it, if that is its start."""
    for piece in pieces:
        known, written = written[: len(piece)], written[len(piece) :]
        if not piece.startswith(known):
            yield f"Wrong prompt: {known!r}"
        elif len(known) < len(piece):
            yield piece[len(known) :]


if __name__ == "__main__":
    logging.disable()  # after a stall it finds hundreds of requests whose clients have gone
    backend = Scripted()
    backend.port, backend.requests = int(sys.argv[1]), deque(maxlen=1)
    backend.start()
    sys.stdin.read()  # until the run has gone, however it goes
    backend.stop()
