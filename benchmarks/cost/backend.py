"""A mock of vLLM that costs little, so that it leaves the cores to what is being measured.

Usage: python -m benchmarks.cost.backend PORT

It writes `max_tokens` words, the first half of them as thought, in chunks shaped like vLLM's. As
in a batching engine, all streams advance together. POST /step sets the seconds between steps.
"""

import asyncio
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
import uvloop
from aiohttp import web

MODEL, WORD = "omni", "tide"
_SEPARATOR, _THOUGHT_END, _FIRST_WORD, _WORDS = 11, 13, 1000, 500
_LONGEST_WHOLE = 64  # or an hour's transcript, of pieces that all reach their limit, would not fit
_SPECIAL = {_SEPARATOR: "<|im_end|>", _THOUGHT_END: "</think>"}
_HEAD = {"id": "chatcmpl-5c1d9e7a30b84f62", "created": 1_798_000_000, "model": MODEL}
Stream = tuple[Iterator[bytes], asyncio.Transport, asyncio.Future[None]]


class MockEngine:
    def __init__(self, step_s: float) -> None:
        self._step_s = step_s
        self._streams: list[Stream] = []

    async def play(self, frames: Iterator[bytes], transport: asyncio.Transport) -> None:
        loop = asyncio.get_running_loop()
        if not self._streams:
            loop.call_later(self._step_s, self._step, loop.time() + self._step_s)
        ended = loop.create_future()
        self._streams.append((frames, transport, ended))
        await ended

    def _step(self, due: float) -> None:
        going = []
        for stream in self._streams:
            frames, transport, ended = stream
            if not transport.is_closing() and (frame := next(frames, None)):
                transport.write(frame)
                going.append(stream)
            elif not ended.done():
                ended.set_result(None)
        self._streams = going
        if going:  # by the clock, so that a late step does not lower the rate
            asyncio.get_running_loop().call_at(due + self._step_s, self._step, due + self._step_s)


engine = cache(MockEngine)


def text_of(token: int) -> str:
    # Numbered, since some proxies end a stream that repeats itself.
    return _SPECIAL.get(token) or f" {WORD}{token}"


def tokens_for(count: int) -> list[tuple[str, int]]:
    """Each token with the field in which a reasoning parser would put it."""
    words = [_FIRST_WORD + at % _WORDS for at in range(count)]
    half = count // 2
    thought = [("reasoning", token) for token in words[:half]]
    return [*thought, ("", _THOUGHT_END), *(("content", token) for token in words[half:])]


def event(choices: list[dict[str, Any]], **fields: object) -> bytes:
    chunk = _HEAD | {"object": "chat.completion.chunk", "choices": choices, **fields}
    return b"data: %s\n\n" % msgspec.json.encode(chunk)


def delta(fields: dict[str, str], ids: list[int] | None, reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": fields, "logprobs": None, "finish_reason": reason}
    return event([choice | {"token_ids": ids}])


@cache
def frames_for(count: int, with_ids: bool) -> list[bytes]:
    """Already in HTTP's chunked coding, since the engine writes straight to the socket."""
    events = (
        delta({field: text_of(token)} if field else {}, [token] if with_ids else None)
        for field, token in tokens_for(count)
    )
    return [b"%x\r\n%s\r\n" % (len(data), data) for data in events]


def whole(count: int, with_ids: bool) -> dict[str, Any]:
    tokens = tokens_for(count)
    message = {
        name: "".join(text_of(token) for field, token in tokens if field == name)
        for name in ("reasoning", "content")
    }
    return {
        "index": 0,
        "message": {"role": "assistant", **message, "tool_calls": []},
        "logprobs": None,
        "finish_reason": "stop",
        "stop_reason": None,
        "token_ids": [token for _, token in tokens] if with_ids else None,
    }


async def chat(request: web.Request) -> web.StreamResponse:
    body = msgspec.json.decode(await request.read())
    count, with_ids = body.get("max_tokens") or 16, bool(body.get("return_token_ids"))
    count = count if body.get("stream") else min(count, _LONGEST_WHOLE)
    usage = {"prompt_tokens": 20, "completion_tokens": count + 1, "total_tokens": count + 21}
    prompt = {"prompt_token_ids": list(range(20)) if with_ids else None}
    if not body.get("stream"):
        reply = {"object": "chat.completion", "choices": [whole(count, with_ids)], "usage": usage}
        data = msgspec.json.encode(_HEAD | reply | prompt)
        return web.Response(body=data, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(delta({"role": "assistant", "content": ""}, None))
    assert request.transport
    step_s = float(request.app[STEP][0])
    await engine(step_s).play(iter(frames_for(count, with_ids)), request.transport)
    ending = delta({"content": ""}, [_SEPARATOR] if with_ids else None, "stop")
    if (body.get("stream_options") or {}).get("include_usage"):
        ending += event([], usage=usage)
    await response.write_eof(ending + b"data: [DONE]\n\n")
    return response


async def tokenize(request: web.Request) -> web.Response:
    known = (await request.json()).get("prompt") == _SPECIAL[_SEPARATOR]
    return web.json_response({"tokens": [_SEPARATOR]}, status=200 if known else 404)


async def detokenize(request: web.Request) -> web.Response:
    return web.json_response({"prompt": "".join(map(text_of, (await request.json())["tokens"]))})


async def models(_: web.Request) -> web.Response:
    card = {"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 262_144}
    return web.json_response({"object": "list", "data": [card]})


async def health(_: web.Request) -> web.Response:
    return web.Response()


async def set_step(request: web.Request) -> web.Response:
    request.app[STEP][0] = float(await request.text())
    return web.Response()


STEP = web.AppKey("step_s", list[float])

if __name__ == "__main__":
    app = web.Application(client_max_size=2**30)
    app[STEP] = [0.01]
    app.add_routes(
        [
            web.post("/v1/chat/completions", chat),
            web.post("/tokenize", tokenize),
            web.post("/detokenize", detokenize),
            web.post("/step", set_step),
            web.get("/v1/models", models),
            web.get("/health", health),
        ]
    )
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, loop=loop, backlog=1024)
