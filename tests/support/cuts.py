"""Cut a server's streams, and compare what a client then gets with the uncut reply."""

import asyncio
import json
import os
import re
from contextlib import ExitStack, contextmanager

from aiohttp import ClientSession, web

from tests.support.agents import call, result
from tests.support.media import user
from tests.support.replies import TIDE, markup
from tests.support.serving import WebServer, running_gateway

EVERY_EVENT = os.environ.get("CUTS") == "all"  # or about five, which keeps CI short
OFF = {"enable_thinking": False}
ERROR = b'data: {"error": {"message": "EngineCore died.", "code": 500}}\n\ndata: [DONE]\n\n'
_PREFILLED = {"continue_final_message": True, "add_generation_prompt": False}
_LOOP = [
    {"role": "system", "content": "Be brief."},
    user(text="Tide?"),
    call("Ask.", "1"),
    result("1"),
]
# Name -> the request's fields, and the model's whole turn.
CASES = {
    "reasoning": ({}, "<think>\nIs 2 < 3 {digest}?\n\nYes\n</think>\n\nIt is,  truly\n\n- so"),
    "no reasoning": (OFF, "<think></think>Plain {digest} é\U0001f9ed\u9f98 and </think> too"),
    "special words": ({}, "<think>\nSay /think or /no_think</think>Use <video> in a/b {digest}"),
    "calls": (
        {"tools": [TIDE]},
        f"<think>\nBoth\n</think>\nWait\n{markup('Oban', 2)}{markup('Cork', 3)}",
    ),
    "after a tool's result": (
        {"tools": [TIDE], "messages": _LOOP},
        "<think>\nIt says {digest}\n</think>\nThe tide is low",
    ),
    "the client's prefill": (
        {"messages": [user(), {"role": "assistant", "content": "<think>\nFirst "}], **_PREFILLED},
        "<think>\nFirst of all {digest}\n</think>\nDone now",
    ),
    "a stop string": ({"stop": "THE END"}, "<think>\nTHE END</think>One THE two THE END three"),
    "max_tokens": ({"max_tokens": 7, **OFF}, "<think></think>a b c d e f g h i j k"),
    "logprobs": ({"logprobs": True}, "<think>\nOne two\n\nthree</think>Four five\n\nsix"),
    "two choices": ({"n": 2}, "<think>\nOne two</think>Three four"),
}
# Tokens by which the usage may be out. A token such as ".\n" is two once its white space is
# stripped, an escape adds some, and a stop string is seen a read later.
SLACK = dict.fromkeys(CASES, 1) | {"special words": 6, "a stop string": None}


class Cutter(WebServer):
    """Stands before a server, and ends each stream after `after` events, in the way of `how`."""

    def __init__(self, url):
        super().__init__([web.route("*", "/{path:.*}", self._forward)])
        self._url = url
        self.after, self.how = None, "reset"
        self.dies = self.dead = False  # a cut ends its health too
        self.streams = []  # their bodies
        self.events = 0  # of the last

    async def _forward(self, request):
        if self.dead:
            return web.Response(status=503)
        data, headers = await request.read(), {"content-type": "application/json"}
        async with (
            ClientSession(self._url, read_bufsize=2**22) as session,
            session.request(request.method, request.path, data=data, headers=headers) as reply,
        ):
            if reply.content_type != "text/event-stream":
                body, kind = await reply.read(), reply.content_type
                return web.Response(status=reply.status, body=body, content_type=kind)
            self.streams.append(json.loads(data))
            response = web.StreamResponse(headers={"content-type": reply.content_type})
            await response.prepare(request)
            self.events = 0
            while event := await reply.content.readuntil(b"\n\n"):
                if self.events == self.after:
                    await self._cut(request, response)
                    break
                self.events += 1
                await response.write(event)
            return response

    async def _cut(self, request, response):
        self.dead = self.dies
        if self.how == "reset":
            await asyncio.sleep(0.02)  # a client drops what it had not read
            request.transport.abort()
        elif self.how == "error":
            await response.write(ERROR)
        elif self.how == "stall":
            await asyncio.Event().wait()


@contextmanager
def cut_fleet(*entries, **config):
    """A gateway that prefers its backends in their order, and the cutter before each."""
    with ExitStack() as stack:
        cutters, backends = [Cutter(entry["url"]).start() for entry in entries], []
        for at, (cutter, entry) in enumerate(zip(cutters, entries, strict=True)):
            stack.callback(cutter.stop)
            backends.append(entry | {"url": cutter.url, "name": "abcd"[at], "priority": at})
        config = {"breaker": {"failures": 10**6}} | config
        yield stack.enter_context(running_gateway(backends=backends, **config)), *cutters


def streamed(gateway, turn, /, path="/v1/chat/completions", **fields):
    """All that a client makes of a stream of chat or text completions."""
    body = {"stream": True, "stream_options": {"include_usage": True}} | fields
    body["vllm_xargs"] = {"turn": turn, "delay": 0.001} | fields.get("vllm_xargs", {})
    reply = gateway.send(path, body if "prompt" in body else {"messages": [user()]} | body)
    assert reply.status == 200, reply.data
    *events, last = (json.loads(data) for data in re.findall(rb"data: (\{.*)", reply.data))
    choices = {}
    for choice in (choice for event in events for choice in event["choices"]):
        delta = choice.get("delta") or {"content": choice.get("text")}
        tokens = (choice.get("logprobs") or {}).get("content") or ()
        pieces = {key: delta.get(key) or "" for key in ("role", "reasoning", "content")} | {
            "calls": "".join(f"{c['index']} {c['function']}" for c in delta.get("tool_calls", ())),
            "tokens": "".join(entry["token"] for entry in tokens),
            "finish": choice["finish_reason"] or "",
        }
        known = choices.get(choice["index"], {})
        choices[choice["index"]] = {k: known.get(k, "") + piece for k, piece in pieces.items()}
    return {
        "choices": choices,
        "ids": len({event["id"] for event in events}),
        "usage": last.get("usage"),
        "notes": " ".join(last.get("gateway", {}).get("notes", ())),
        "error": last.get("error"),
    }


def assert_resumes(gateway, cutter, turn, *, slack=0, **fields):
    """Cut the reply at several points in turn. `slack` is the tokens that its usage may be out."""
    cutter.after, resumed = None, 0
    whole = streamed(gateway, turn, **fields)
    assert "Wrong prompt" not in str(whole)
    for after in range(2, cutter.events, 1 if EVERY_EVENT else 1 + cutter.events // 6):
        cutter.after = after
        got = streamed(gateway, turn, **fields)
        where = f"after {cutter.after} events: {got}"
        assert got["error"] is None, where
        assert got["choices"] == whole["choices"], where
        assert got["ids"] == 1, where
        for key in ("prompt_tokens", "completion_tokens") if slack is not None else ():
            assert abs(got["usage"][key] - whole["usage"][key]) <= slack, f"{key} {where} {whole}"
        resumed += "resumed on backend 'b'" in got["notes"]
    cutter.after = None
    assert resumed
    return whole
