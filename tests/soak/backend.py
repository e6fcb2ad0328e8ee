"""A stand-in in a process of its own, whose answer shows what it was sent."""

import asyncio
import hashlib
import logging
import sys
from collections import deque

import msgspec
from aiohttp import web

from tests.support.stand_in import StandIn, delta, stream_response


def word(seed, number, letters=8):
    return f" {hashlib.shake_128(f'{seed} {number}'.encode()).hexdigest(letters // 2)}"


def right_answer(script, kinds):
    words = (word(script["seed"], n, script.get("letters", 8)) for n in range(script["words"]))
    return f"Saw {sorted(kinds)}:{''.join(words)}"


class Scripted(StandIn):
    async def _reply(self, request, body, prompt_tokens):
        if "seed" not in (script := body.get("vllm_xargs") or {}):
            return await super()._reply(request, body, prompt_tokens)
        kinds, usage = [item.kind for item in self.seen], {"prompt_tokens": prompt_tokens}
        usage |= {
            "completion_tokens": script["words"],
            "total_tokens": prompt_tokens + script["words"],
        }
        reasoning = f"About {script['seed']}\n</think>\n"
        if not body.get("stream"):
            message = {"content": reasoning + right_answer(script, kinds)}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response(delta() | {"choices": [choice], "usage": usage})
        opening = reasoning + right_answer(script | {"words": 0}, kinds)
        response = await stream_response(request, [delta(content=opening)])
        for number in range(script["words"]):
            await asyncio.sleep(script["pause_s"])
            text = word(script["seed"], number, script.get("letters", 8))
            await response.write(b"data: %s\n\n" % msgspec.json.encode(delta(content=text)))
        ending = msgspec.json.encode(delta("stop") | {"usage": usage})
        await response.write(b"data: %s\n\ndata: [DONE]\n\n" % ending)
        return response


if __name__ == "__main__":
    logging.disable()  # after a stall it finds hundreds of requests whose clients have gone
    backend = Scripted()
    backend.port, backend.requests = int(sys.argv[1]), deque(maxlen=1)
    backend.start()
    sys.stdin.read()  # until the run has gone, however it goes
    backend.stop()
