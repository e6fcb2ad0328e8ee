"""Encode updates as a Responses object, and as the events that build it.

Each stretch of thought or text, and each call, is one output item. An item is added, grows and is
done before the next begins, which is what the SDKs' helpers need.
"""

import time
from dataclasses import asdict, dataclass, field

from gateway.api.formats.wire import body_of, sse
from gateway.chat.request import Json
from gateway.chat.thinking import CLOSE
from gateway.errors import GatewayError
from gateway.exchange import Report
from gateway.reply.events import Call, Finish, Step, Text, Thought, Update
from gateway.reply.reader import count_in
from gateway.store.responses import item_id

_CUT_BY = {"length": "max_output_tokens", "content_filter": "content_filter"}


@dataclass(frozen=True)
class _Channel:
    """Where one kind of text goes in an item, and what its events are called."""

    item: str
    list_key: str
    part: str
    part_events: str
    text_events: str


_ANSWER = _Channel("message", "content", "output_text", "content_part", "output_text")
_THOUGHT = _Channel("reasoning", "content", "reasoning_text", "content_part", "reasoning_text")
_SUMMARY = _Channel(
    "reasoning", "summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text"
)


@dataclass
class _Open:
    channel: _Channel
    item: Json
    place: Json  # the keys by which events name its one part
    texts: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    def part(self) -> Json:
        part = {"type": self.channel.part, "text": "".join(self.texts)}
        return part | ({"annotations": [], "logprobs": self.logprobs} if self.answers else {})

    @property
    def answers(self) -> bool:
        return self.channel is _ANSWER


class ResponseBuilder:
    def __init__(self, response_id: str, model: str | None, echo: Json, *, stream: bool) -> None:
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
        self._thought = _SUMMARY if echo["reasoning"]["summary"] else _THOUGHT
        self._stream = stream
        self._events: list[bytes] = []
        self._count = 0
        self._open: _Open | None = None
        self._logprobs: list[Json] = []  # of tokens whose text has not come yet
        self._reason = "stop"

    def feed(self, update: Update) -> None:
        self.response["model"] = self.response["model"] or update.fields.get("model") or ""
        self._begin()
        for step in update.steps:
            self._step(step)
        if update.last:
            self.response["usage"] = _usage(update.fields.get("usage"))

    def close(self, report: Report) -> None:
        cut_by = _CUT_BY.get(self._reason)
        status = "incomplete" if cut_by else "completed"
        self._close_item(status)
        self.response |= {"status": status, "gateway": asdict(report)}
        if cut_by:
            self.response["incomplete_details"] = {"reason": cut_by}
        else:
            self.response["completed_at"] = int(time.time())

    def take(self) -> bytes:
        """The events since the last call."""
        events, self._events = self._events, []
        return b"".join(events)

    def ending(self) -> bytes:
        self._emit(self.response["status"], response=self.response)
        return self.take()

    def sign_of_life(self) -> bytes:
        if not self._begin():
            self._emit("in_progress", response=self.response | {"output": []})
        return self.take()

    def failure(self, error: GatewayError) -> bytes:
        self._begin()
        self._close_item("incomplete")
        body = body_of(error)
        # With `error` inside as well, the SDKs raise instead of ending their loop quietly.
        self._write({**body["error"], **body, "type": "error"})
        code = "rate_limit_exceeded" if error.status == 429 else "invalid_prompt"
        cause = {"code": "server_error" if error.status >= 500 else code, "message": error.message}
        self.response |= {"status": "failed", "error": cause, "store": False}
        return self.ending()

    def _begin(self) -> bool:
        if new := not self._count:
            self._emit("created", response=self.response)
            self._emit("in_progress", response=self.response)
        return new

    def _step(self, step: Step) -> None:
        for entry in (step.choice_fields.get("logprobs") or {}).get("content") or ():
            self._logprobs.append(_logprob(entry))
            if CLOSE in entry["token"]:
                self._logprobs.clear()
        for event in step.events:
            match event:
                case Thought(text):
                    self._add(self._thought, text, {})
                case Text(text):
                    logprobs, self._logprobs = self._logprobs, []
                    self._add(_ANSWER, text, {"logprobs": logprobs})
                case Call():
                    self._call(event)
                case Finish(reason):
                    self._reason = reason

    def _add(self, channel: _Channel, text: str, extra: Json) -> None:
        if self._open is None or self._open.channel is not channel:
            keys: Json = {"role": "assistant"} if channel is _ANSWER else {"summary": []}
            item, place = self._add_item(channel.item, keys | {"content": []})
            self._open = _Open(channel, item, place | {f"{channel.list_key}_index": 0})
            self._emit(f"{channel.part_events}.added", **self._open.place, part=self._open.part())
        self._open.texts.append(text)
        self._open.logprobs += extra.get("logprobs", ())
        self._emit(f"{channel.text_events}.delta", **self._open.place, delta=text, **extra)

    def _call(self, call: Call) -> None:
        keys = {"call_id": call.id, "name": call.name, "arguments": ""}
        item, place = self._add_item("function_call", keys)
        self._emit("function_call_arguments.delta", **place, delta=call.arguments)
        self._emit(
            "function_call_arguments.done", **place, name=call.name, arguments=call.arguments
        )
        item |= {"arguments": call.arguments, "status": "completed"}
        self._emit("output_item.done", output_index=place["output_index"], item=item)

    def _add_item(self, kind: str, keys: Json) -> tuple[Json, Json]:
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
        channel, place, part = current.channel, current.place, current.part()
        extra = {"logprobs": current.logprobs} if current.answers else {}
        self._emit(f"{channel.text_events}.done", **place, text=part["text"], **extra)
        self._emit(f"{channel.part_events}.done", **place, part=part)
        current.item |= {channel.list_key: [part], "status": status}
        self._emit("output_item.done", output_index=place["output_index"], item=current.item)

    def _emit(self, name: str, /, **keys: object) -> None:
        self._write({"type": f"response.{name}", **keys})

    def _write(self, event: Json) -> None:
        if self._stream:
            event["sequence_number"] = self._count
            self._events.append(b"event: %s\n%s" % (event["type"].encode(), sse(event)))
        self._count += 1


def _logprob(entry: Json) -> Json:
    def plain(each: Json) -> Json:
        return {
            "token": each["token"],
            "logprob": each["logprob"],
            "bytes": each.get("bytes") or [],
        }

    return plain(entry) | {"top_logprobs": list(map(plain, entry.get("top_logprobs") or ()))}


def _usage(usage: Json | None) -> Json:
    """The details are 0 wherever the backend does not report them."""
    read, written = count_in(usage, "prompt_tokens"), count_in(usage, "completion_tokens")
    cached = count_in((usage or {}).get("prompt_tokens_details"), "cached_tokens")
    thought = count_in((usage or {}).get("completion_tokens_details"), "reasoning_tokens")
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": read + written,
    }
