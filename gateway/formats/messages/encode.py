"""Encode chunks as a Messages reply, or as the events that build it.

Each stretch of reasoning or text, and each call, is one content block. A block starts, grows and
stops before the next begins.
"""

import secrets

import msgspec

from gateway.core.context import ResponseMetadata
from gateway.core.errors import GatewayError
from gateway.core.events import Chunk, Finish, ReasoningDelta, TextDelta, ToolCallDelta, Usage
from gateway.core.plain import sse
from gateway.core.request import Json, Request
from gateway.formats.base import Encoder
from gateway.formats.messages.errors import error_body
from gateway.formats.past_reasoning import encode_reasoning
from gateway.formats.surrogates import replace_escaped_surrogates

_PING = b'event: ping\ndata: {"type":"ping"}\n\n'
# Filled in as bytes, since every token makes one.
_TEXT_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"%b_delta","%b":%%b}}\n\n'
)


class MessageEncoder(Encoder):
    """Emits a stream's events as they come, or collects the blocks of a body."""

    has_ping = True

    def __init__(self, request: Request, *, omit_thinking: bool) -> None:
        self._stream = request.stream
        self._model = request.model or ""
        self._stops = request.stops
        self._omit_thinking = omit_thinking
        self._begun = False
        self._events: list[bytes] = []
        self._blocks: list[Json] = []
        self._open = ""  # the type of the block that is receiving text
        self._texts: list[str] = []  # of that block, if they are not streamed
        self._delta = b""  # the template of its events, if they are
        self._finish = Finish("stop")
        self._stop_sequence: str | None = None
        self._usage = Usage()

    def feed(self, chunks: list[Chunk]) -> bytes:
        for chunk in chunks:
            if not self._begun:
                self._begin(chunk.extra.get("model"))
            for choice in chunk.choices:
                for event in choice.events:
                    # Not `match`, whose class patterns take several times as long.
                    if isinstance(event, TextDelta):
                        self._add_text("text", event.text)
                    elif isinstance(event, ReasoningDelta):
                        self._add_text("thinking", event.text)
                    elif isinstance(event, ToolCallDelta):
                        self._add_call(event)
                    elif isinstance(event, Finish):
                        self._finish = event
                # vLLM's field, which may also hold a token id. It can come before the finish.
                if (stop := choice.extra.get("stop_reason")) and stop in self._stops:
                    self._stop_sequence = stop
            if chunk.last:
                self._usage = chunk.usage or self._usage
        return self._flush()

    def heartbeat(self) -> bytes:
        if not self._begun:
            self._begin(None)
        return self._flush() + _PING

    def finish(self, metadata: ResponseMetadata) -> bytes:
        self._stop_block()
        reason = self._stop_reason()
        sequence = self._stop_sequence if reason == "stop_sequence" else None
        ending = {"stop_reason": reason, "stop_sequence": sequence}
        if not self._stream:
            return msgspec.json.encode(self._message() | ending | {"gateway": metadata})
        self._emit("message_delta", delta=ending, usage=_usage(self._usage), gateway=metadata)
        self._emit("message_stop")
        return self._flush()

    def fail(self, error: GatewayError) -> bytes:
        # The open block is not stopped, or a client would take it for a whole one.
        return b"event: error\n" + sse(error_body(error))

    def _message(self) -> Json:
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(self._usage),
        }

    def _begin(self, backend_model: str | None) -> None:
        self._begun = True
        self._model = self._model or backend_model or ""
        if self._stream:
            self._emit("message_start", message=self._message())

    def _add_text(self, kind: str, text: str) -> None:
        if kind != self._open:
            signature = {"signature": ""} if kind == "thinking" else {}
            self._start_block({"type": kind, kind: "", **signature})
            self._open, self._delta = kind, b""
            if self._stream and not (kind == "thinking" and self._omit_thinking):
                self._delta = _TEXT_DELTA % (len(self._blocks) - 1, kind.encode(), kind.encode())
        if self._delta:
            self._events.append(self._delta % msgspec.json.encode(text))
        else:
            self._texts.append(text)

    def _add_call(self, call: ToolCallDelta) -> None:
        self._start_block({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        # The SDKs' parser refuses half of a character, which a model can write as an escape.
        arguments = replace_escaped_surrogates(call.arguments.encode(), [])
        self._blocks[-1]["input"] = msgspec.Raw(arguments)
        self._emit_delta("input_json_delta", partial_json=arguments.decode())
        self._emit("content_block_stop", index=len(self._blocks) - 1)

    def _start_block(self, block: Json) -> None:
        self._stop_block()
        self._emit("content_block_start", index=len(self._blocks), content_block=block)
        self._blocks.append(block)

    def _stop_block(self) -> None:
        kind, text = self._open, "".join(self._texts)
        if not kind:
            return
        self._open, self._texts, block = "", [], self._blocks[-1]
        if kind == "thinking":
            omitted, text = (text, "") if self._omit_thinking else ("", text)
            block["signature"] = encode_reasoning(omitted)
            self._emit_delta("signature_delta", signature=block["signature"])
        block[kind] = text
        self._emit("content_block_stop", index=len(self._blocks) - 1)

    def _stop_reason(self) -> str:
        finish = self._finish
        if finish.reason == "length":
            return "model_context_window_exceeded" if finish.context_full else "max_tokens"
        if finish.reason == "content_filter":
            return "refusal"
        if any(block["type"] == "tool_use" for block in self._blocks):
            return "tool_use"
        return "stop_sequence" if self._stop_sequence else "end_turn"

    def _emit_delta(self, kind: str, **keys: str) -> None:
        self._emit("content_block_delta", index=len(self._blocks) - 1, delta={"type": kind, **keys})

    def _emit(self, name: str, **keys: object) -> None:
        if self._stream:
            self._events.append(b"event: %b\n%b" % (name.encode(), sse({"type": name, **keys})))

    def _flush(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


def _usage(usage: Usage) -> Json:
    """Return the counts. Clients add the three for input, so cached tokens are in only one."""
    cached = min(usage.cached_tokens, usage.prompt_tokens)
    counts: Json = {
        "input_tokens": usage.prompt_tokens - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": usage.completion_tokens,
    }
    if usage.reasoning_tokens:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return counts
