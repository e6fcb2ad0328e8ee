"""A quick stand-in for vLLM. tests/support/refusals.py holds it to the real server's refusals.

As with the real front end of the contract suite, `vllm_xargs.reply` is the model's raw text.
"""

import asyncio
import json
import re
import threading
import uuid
from collections import Counter

from aiohttp import web

from gateway.core.media import Size
from gateway.families.omni import Omni
from tests.support.serving import WebServer
from tests.support.wire import RefusalError, load_media

TOOL_INSTRUCTION_TOKENS = 170
_CALL = re.compile(r"<tool_call>\n<function=(.+?)>\n(.*?)</function>\n</tool_call>\n?", re.DOTALL)
_VALUE = re.compile(r"<parameter=(.+?)>\n(.*?)\n</parameter>", re.DOTALL)


class StandIn(WebServer):
    def __init__(
        self,
        *,
        model="omni",
        parsers=False,
        media_kwargs=True,
        limits=None,
        max_model_len=131072,
        server_video=None,
        audio_extra=True,
        api_key=None,
    ):
        super().__init__(
            [
                web.get("/health", self._health),
                web.get("/v1/models", self._models),
                web.post("/tokenize", self._tokenize),
                web.post("/v1/chat/completions", self._chat),
                web.post("/v1/completions", self._complete),
            ]
        )
        self.model, self.parsers, self.media_kwargs = model, parsers, media_kwargs
        self.limits, self.max_model_len = limits or {}, max_model_len
        self.server_video, self.audio_extra, self.api_key = server_video or {}, audio_extra, api_key
        self.root = f"/weights/{uuid.uuid4().int}"  # or tests would share cached transcripts
        self.healthy = True
        self.answer = None  # a handler that replaces the model
        self.requests = []  # the bodies of all POSTs, refused or not
        self.headers = {}
        self.seen = []  # the media of the last request that was accepted
        self.running = 0
        self.counts = True  # /tokenize gives a count
        self._sent, self._received = set(), set()  # the two halves of vLLM's media cache

    async def _health(self, request):
        return web.Response(status=200 if self.healthy else 503)

    async def _models(self, request):
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        entry = {"id": self.model, "root": self.root, "max_model_len": self.max_model_len}
        return web.json_response({"object": "list", "data": [entry]})

    async def _tokenize(self, request):
        body = await request.json()
        self.requests.append(body)
        try:
            self._check_kwargs(body)
        except RefusalError as refusal:
            return error_response(refusal.status, refusal.message, refusal.param)
        count = {"count": _text_tokens(body)} if self.counts and "messages" in body else {}
        return web.json_response({"tokens": [27] if "prompt" in body else [10, 11], **count})

    async def _chat(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers = request.headers
        answer = self.answer  # first, since a test may replace it once it sees `running`
        self.running += 1
        try:
            prompt_tokens = self._admit(body)
            if answer:
                return await answer(request)
            return await self._reply(request, body, prompt_tokens)
        except RefusalError as refusal:
            return error_response(refusal.status, refusal.message, refusal.param)
        finally:
            self.running -= 1

    async def _complete(self, request):
        """Continues each prompt with itself in capitals."""
        body = await request.json()
        self.requests.append(body)
        if self.answer:
            return await self.answer(request)
        prompts = [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]
        texts = [prompt.upper() for prompt in prompts for _ in range(body.get("n", 1))]
        head = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": self.model}
        usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}}
        choices = [{"index": i, "text": t, "finish_reason": "stop"} for i, t in enumerate(texts)]
        if not body.get("stream"):
            return web.json_response(head | usage | {"choices": choices})
        firsts = [c | {"text": c["text"][:2], "finish_reason": None} for c in choices]
        deltas = [*firsts, *(c | {"text": c["text"][2:]} for c in choices)]
        chunks = [head | {"choices": [delta]} for delta in deltas]
        return await stream_response(request, [*chunks, head | usage | {"choices": []}, "[DONE]"])

    def _check_kwargs(self, body):
        for name in ("media_io_kwargs", "mm_processor_kwargs"):
            if body.get(name) and not self.media_kwargs:
                raise RefusalError(f"Per-request {name} need --trust-request-mm-kwargs", param=name)

    def _admit(self, body):
        if body.get("model", self.model) != self.model:
            raise RefusalError(f"The model `{body['model']}` does not exist.", 404, "model")
        self._check_kwargs(body)
        if body.get("stream_options") and not body.get("stream"):
            raise RefusalError("Stream options can only be defined when `stream=True`.")
        if body.get("tools") and body.get("tool_choice") != "none" and not self.parsers:
            raise RefusalError('"auto" tool choice requires a --tool-call-parser to be set')
        if "thinking_token_budget" in body and not self.parsers:
            raise RefusalError("thinking_token_budget needs --reasoning-parser")
        seen = load_media(body, self.server_video)
        counts = Counter(item.kind for item in seen)
        if counts["audio"] and not self.audio_extra:
            raise RefusalError("Please install vllm[audio] for audio support", 500)
        if (body.get("mm_processor_kwargs") or {}).get("use_audio_in_video"):
            raise RefusalError("The video has no audio to use")
        for kind, count in counts.items():
            if count > self.limits.get(kind, 999):
                raise RefusalError(f"At most {self.limits[kind]} {kind}(s) may be provided.")
        items = _media_keys(body)
        lost = items & (self._sent - self._received)
        self._sent |= items
        tokens = self._check_length(body, seen)
        if body.get("temperature", 1) < 0:
            raise RefusalError("temperature must be non-negative", param="temperature")
        if lost:  # as on vLLM 0.20, which never recovers
            raise RefusalError("Internal server error", 500)
        self._received |= items
        self.seen = seen
        return tokens

    def _check_length(self, body, seen):
        text_tokens, limit = _text_tokens(body), self.max_model_len
        most = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        if most > limit:
            raise RefusalError(f"max_tokens={most} cannot be greater than max_model_len={limit}")
        if text_tokens + most > limit:
            raise RefusalError(f"This model's maximum context length is {limit} tokens.")
        total = text_tokens + sum(map(_media_tokens, seen))
        if total > limit:
            raise RefusalError(
                f"Input length ({total}) exceeds model's maximum context length ({limit})."
            )
        return total

    async def _reply(self, request, body, prompt_tokens):
        thinking = (body.get("chat_template_kwargs") or {}).get("enable_thinking", True)
        usual = "Let me see.\n</think>\nHello." if thinking else "Hello."
        raw = (body.get("vllm_xargs") or {}).get("reply", usual)
        limit = body.get("max_tokens") or len(raw)
        raw, reason = raw[: 3 * limit], "length" if len(raw) > 3 * limit else "stop"
        message = _parsed(raw, thinking, body) if self.parsers else {"content": raw}
        reason = "tool_calls" if message.get("tool_calls") else reason
        indexes = range(body.get("n", 1))
        made = len(indexes) * -(-len(raw) // 3)
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": made}
        usage["total_tokens"] = prompt_tokens + made
        head = {"id": "chatcmpl-1", "created": 1, "model": self.model}
        if not body.get("stream"):
            choices = [{"index": i, "message": message, "finish_reason": reason} for i in indexes]
            return web.json_response(head | {"choices": choices, "usage": usage})
        deltas = [(delta, None) for delta in _deltas(message)] + [({}, reason)]
        chunks = [
            head | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}
            for delta, finish in deltas
            for index in indexes
        ]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": usage})
        return await stream_response(request, [*chunks, "[DONE]"])


def _media_keys(body):
    lists = (m["content"] for m in body["messages"] if isinstance(m.get("content"), list))
    parts = (part for parts in lists for part in parts if part["type"] != "text")
    return {part.get("uuid") or hash(part[part["type"]]["url"]) for part in parts}


def _text_tokens(body):
    """A token for each digit, as in the real vocabulary, and for every four other characters."""
    texts = [
        m | {"content": [p for p in m["content"] if p["type"] == "text"]}
        if isinstance(m.get("content"), list)
        else m
        for m in body["messages"]
    ]
    tools = body.get("tools")
    found = re.findall(r"\d|\D{1,4}", json.dumps([texts, tools] if tools else texts))
    return len(found) + TOOL_INSTRUCTION_TOKENS * bool(tools)


def _media_tokens(item):
    if item.kind == "audio":
        return Omni().audio_tokens(len(item.samples))
    size = Size(*item.pictures[0].size)
    if item.kind == "image":
        return Omni().image_tokens(size)
    return Omni().video_tokens(size, [round(time * 1000) for time in item.times], 0)


def _parsed(raw, thinking, body):
    reasoning, _, text = raw.partition("</think>") if thinking else (None, "", raw)
    found = _CALL.findall(text) if body.get("tools") and body.get("tool_choice") != "none" else []
    calls = [
        {
            "id": f"chatcmpl-tool-{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(dict(_VALUE.findall(values)))},
        }
        for index, (name, values) in enumerate(found)
    ]
    text = _CALL.sub("", text) if calls else text
    return {"reasoning": reasoning, "content": text or None, "tool_calls": calls}


def _deltas(message):
    yield {"role": "assistant", "content": ""}
    for name in ("reasoning", "content"):
        text = message.get(name) or ""
        yield from ({name: text[at : at + 3]} for at in range(0, len(text), 3))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index}]}


def error_response(status, message, param=None):
    error = {"message": message, "type": "BadRequestError", "param": param, "code": status}
    return web.json_response({"error": error}, status=status)


def delta(finish=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": finish}
    return {"id": "chatcmpl-1", "created": 1, "model": "omni", "choices": [choice]}


async def stream_response(request, events):
    """The events "hang" and "drop" do that to the connection.

    A float is a pause in seconds, and a `threading.Event` a pause until it is set.
    """
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in events:
        if event == "hang":
            await asyncio.Event().wait()
        elif isinstance(event, float):
            await asyncio.sleep(event)
        elif isinstance(event, threading.Event):
            await asyncio.to_thread(event.wait, 60)
        elif event == "drop":
            await asyncio.sleep(0.05)
            request.transport.abort()
            break
        else:
            # Compact, as vLLM's are, or the gateway would pass no delta on undecoded.
            compact = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
            await response.write(
                f"data: {event if isinstance(event, str) else compact}\n\n".encode()
            )
    return response
