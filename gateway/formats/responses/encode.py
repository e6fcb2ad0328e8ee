"""Encode chunks as a Responses object, and as the events that build it.

Each stretch of reasoning or text, and each call, is one output item. An item is added, grows and is
done before the next begins, which is what the SDKs' helpers need.
"""

import time
from dataclasses import dataclass, field

import msgspec

from gateway.core.context import ResponseMetadata
from gateway.core.errors import ContextError, GatewayError
from gateway.core.events import (
    ChoiceDelta,
    Chunk,
    Finish,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from gateway.core.plain import sse
from gateway.core.request import Json
from gateway.families.template import THINK_CLOSE
from gateway.formats.base import Encoder, error_body
from gateway.formats.custom_tools import custom_input
from gateway.formats.fields import parse_object
from gateway.formats.past_reasoning import encode_reasoning
from gateway.formats.responses.items import CALLS
from gateway.formats.responses.store import item_id
from gateway.formats.responses.tool_names import TOOL_SEARCH, ToolNames

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


@dataclass(frozen=True)
class _Channel:
    """Where one kind of text goes in an item, and what its events are called."""

    item: str
    list_key: str
    part: str
    part_events: str
    text_events: str


_ANSWER = _Channel("message", "content", "output_text", "content_part", "output_text")
_REASONING = _Channel("reasoning", "content", "reasoning_text", "content_part", "reasoning_text")
_SUMMARY = _Channel(
    "reasoning", "summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text"
)


@dataclass
class _OpenItem:
    """The message or reasoning item that is receiving text."""

    channel: _Channel
    item: Json
    address: Json  # the keys by which events name its one part
    texts: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    def part(self) -> Json:
        part = {"type": self.channel.part, "text": "".join(self.texts)}
        return part | ({"annotations": [], "logprobs": self.logprobs} if self.is_answer else {})

    @property
    def is_answer(self) -> bool:
        return self.channel is _ANSWER


class ResponseEncoder(Encoder):
    """Builds `response` from chunks and, for a stream, emits the events that describe it."""

    def __init__(
        self,
        response_id: str,
        model: str | None,
        echo: Json,
        tool_names: ToolNames,
        *,
        stream: bool,
        encrypts_reasoning: bool = False,
    ) -> None:
        self.response: Json = {
            "id": response_id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": model or "",
            "output": [],
            **dict.fromkeys(("completed_at", "error", "incomplete_details", "usage")),
            **echo,
        }
        # A client that asks for a summary reads no other field, and the model writes none.
        self._reasoning = _SUMMARY if echo["reasoning"]["summary"] else _REASONING
        self._tool_names = tool_names
        self._stream = stream
        self._encrypts_reasoning = encrypts_reasoning
        self._events: list[bytes] = []
        self._sequence_number = 0
        self._open: _OpenItem | None = None
        self._logprobs: list[Json] = []  # of tokens whose text has not come yet
        self._finish_reason = "stop"

    def feed(self, chunks: list[Chunk]) -> bytes:
        for chunk in chunks:
            self.response["model"] = self.response["model"] or chunk.extra.get("model") or ""
            self._begin()
            for delta in chunk.choices:
                self._add_delta(delta)
            if chunk.last:
                self.response["usage"] = _usage(chunk.usage or Usage())
                self._close()
        return self._flush()

    def heartbeat(self) -> bytes:
        if not self._begin():
            self._emit("in_progress", response=self.response | {"output": []})
        return self._flush()

    def finish(self, metadata: ResponseMetadata) -> bytes:
        self.response["gateway"] = msgspec.to_builtins(metadata)
        return self._final_event() if self._stream else msgspec.json.encode(self.response)

    def _close(self) -> None:
        """Close the last item, and set the response's final status."""
        incomplete_reason = _INCOMPLETE_REASONS.get(self._finish_reason)
        status = "incomplete" if incomplete_reason else "completed"
        self._close_item(status)
        self.response["status"] = status
        if incomplete_reason:
            self.response["incomplete_details"] = {"reason": incomplete_reason}
        else:
            self.response["completed_at"] = int(time.time())

    def _flush(self) -> bytes:
        """Return the events since the last call."""
        events, self._events = self._events, []
        return b"".join(events)

    def _final_event(self) -> bytes:
        self._emit(self.response["status"], response=self.response)
        return self._flush()

    def fail(self, error: GatewayError) -> bytes:
        self._begin()
        self._close_item("incomplete")
        body = error_body(error)
        # With `error` inside as well, the SDKs raise instead of ending their loop quietly.
        self._write({**body["error"], **body, "type": "error"})
        self.response |= {"status": "failed", "error": failure_of(error), "store": False}
        return self._final_event()

    def _begin(self) -> bool:
        """Emit the opening events unless that is done. Return whether they were emitted now."""
        if new := not self._sequence_number:
            self._emit("created", response=self.response)
            self._emit("in_progress", response=self.response)
        return new

    def _add_delta(self, delta: ChoiceDelta) -> None:
        for entry in (delta.extra.get("logprobs") or {}).get("content") or ():
            self._logprobs.append(_logprob(entry))
            if THINK_CLOSE in entry["token"]:
                self._logprobs.clear()
        for event in delta.events:
            match event:
                case ReasoningDelta(text):
                    self._add_text(self._reasoning, text, {})
                case TextDelta(text):
                    logprobs, self._logprobs = self._logprobs, []
                    self._add_text(_ANSWER, text, {"logprobs": logprobs})
                case ToolCallDelta():
                    self._add_call(event)
                case Finish(reason):
                    self._finish_reason = reason

    def _add_text(self, channel: _Channel, text: str, extra: Json) -> None:
        if self._open is None or self._open.channel is not channel:
            keys: Json = {"role": "assistant"} if channel is _ANSWER else {"summary": []}
            item, address = self._add_item(channel.item, keys | {"content": []})
            self._open = _OpenItem(channel, item, address | {f"{channel.list_key}_index": 0})
            self._emit(f"{channel.part_events}.added", **self._open.address, part=self._open.part())
        self._open.texts.append(text)
        self._open.logprobs += extra.get("logprobs", ())
        self._emit(f"{channel.text_events}.delta", **self._open.address, delta=text, **extra)

    def _add_call(self, call: ToolCallDelta) -> None:
        tool = self._tool_names.for_client(call.name)
        if tool == TOOL_SEARCH:
            self._add_search(call)
            return
        kind = tool.call_type
        key = CALLS[kind]
        text = custom_input(call.arguments) if kind == "custom_tool_call" else call.arguments
        namespace = {"namespace": tool.namespace} if tool.namespace else {}
        keys = {"call_id": call.id, "name": tool.name, **namespace, key: ""}
        item, address = self._add_item(kind, keys)
        self._emit(f"{kind}_{key}.delta", **address, delta=text)
        self._emit(f"{kind}_{key}.done", **address, name=tool.name, **{key: text})
        item |= {key: text, "status": "completed"}
        self._emit("output_item.done", output_index=address["output_index"], item=item)

    def _add_search(self, call: ToolCallDelta) -> None:
        """Add a tool search's call. Its arguments are an object, and have no events."""
        keys = {"call_id": call.id, "execution": "client", "arguments": {}}
        item, address = self._add_item(TOOL_SEARCH.call_type, keys)
        item |= {"arguments": _search_arguments(call.arguments), "status": "completed"}
        self._emit("output_item.done", output_index=address["output_index"], item=item)

    def _add_item(self, kind: str, keys: Json) -> tuple[Json, Json]:
        """Start an output item. Return it, and the keys by which events name it."""
        self._close_item("completed")
        output = self.response["output"]
        index = len(output)
        name = item_id(self.response["id"], kind, index)
        output.append({"id": name, "type": kind, "status": "in_progress", **keys})
        self._emit("output_item.added", output_index=index, item=output[index])
        return output[index], {"item_id": name, "output_index": index}

    def _close_item(self, status: str) -> None:
        current, self._open = self._open, None
        if current is None:
            return
        channel, address, part = current.channel, current.address, current.part()
        extra = {"logprobs": current.logprobs} if current.is_answer else {}
        self._emit(f"{channel.text_events}.done", **address, text=part["text"], **extra)
        self._emit(f"{channel.part_events}.done", **address, part=part)
        current.item |= {channel.list_key: [part], "status": status}
        if self._encrypts_reasoning and not current.is_answer:
            current.item["encrypted_content"] = encode_reasoning(part["text"])
        self._emit("output_item.done", output_index=address["output_index"], item=current.item)

    def _emit(self, name: str, /, **keys: object) -> None:
        self._write({"type": f"response.{name}", **keys})

    def _write(self, event: Json) -> None:
        if self._stream:
            event["sequence_number"] = self._sequence_number
            self._events.append(b"event: %s\n%s" % (event["type"].encode(), sse(event)))
        self._sequence_number += 1


def _search_arguments(arguments: str) -> Json:
    # A lone surrogate cannot be sent, and only the model's own escape could have written one.
    return parse_object(arguments.encode(), [])


def failure_of(error: GatewayError) -> Json:
    """Return the `error` of a response that has failed."""
    return {"code": _failure_code(error), "message": error.message}


def _failure_code(error: GatewayError) -> str:
    """Return a failed response's code, by which Codex decides to retry, to compact or to stop."""
    if isinstance(error, ContextError):
        return error.code
    if error.status >= 500:
        return "server_error"
    return "rate_limit_exceeded" if error.status == 429 else "invalid_prompt"


def _logprob(entry: Json) -> Json:
    def plain(each: Json) -> Json:
        return {
            "token": each["token"],
            "logprob": each.get("logprob"),
            "bytes": each.get("bytes") or [],
        }

    return plain(entry) | {"top_logprobs": list(map(plain, entry.get("top_logprobs") or ()))}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
