"""One choice's deltas in, the same events out whether or not the backend runs parsers."""

from typing import Any

from gateway.chat.request import Tools
from gateway.reply.arguments import parse_json, whole_object
from gateway.reply.calls import Calls
from gateway.reply.events import Call, Event, Finish, Text, Thought
from gateway.reply.expectation import Expectation
from gateway.reply.fragments import Fragments
from gateway.reply.garbage import GarbageWatch
from gateway.reply.held import Held, TrailingSpace
from gateway.reply.json_calls import forced_calls
from gateway.reply.markup import CallScanner, Found, MarkupCall, Unfinished
from gateway.reply.stops import StopFilter
from gateway.reply.think_tags import ThinkSplitter
from gateway.reply.thought import ThoughtReader

_SLICE = 4096  # chunking changes nothing, and short chunks keep every rescan short


class ChoiceReader:
    def __init__(self, expect: Expectation, notes: list[str], repairs: set[str]) -> None:
        self._expect = expect
        self._repairs = repairs
        self._notes = notes
        self._garbage = None if expect.ignore_eos else GarbageWatch()
        self._splitter = ThinkSplitter(
            in_thought=expect.starts_in_thought, after_thought=bool(expect.thinking)
        )
        may_be_json = expect.structured or expect.calls_forced
        self._thought = ThoughtReader(_scanner(expect.tools), structured=may_be_json)
        self._thought_so_far = Held() if expect.thought_as_answer else None
        self._scanner = _scanner(expect.tools)
        self._forced_json: Held | None = None
        self._space = TrailingSpace()
        self._stops = StopFilter(expect.stops, keep_stop=expect.keep_stop)
        self._fragments = Fragments()
        self._calls = Calls(expect.tools, self._note)
        self._events: list[Event] = []
        self._thought_seen = False
        self._answering = False
        self._after_call = False
        self._cut_call = False
        # The stop string after which all is ignored. No property, since each token reads it often.
        self.stopped_at: str | None = None

    def feed(
        self, reasoning: str | None, content: str | None, calls: list[Any] | None, *, whole: bool
    ) -> list[Event]:
        if reasoning and self._expect.thinking is False:
            # The parser is waiting for a closing tag that the prompt already holds.
            content = reasoning + (content or "")
            self._repairs.add("answer_in_thought")
        elif reasoning:
            self._splitter.thought_came_separately()
            self._watch(reasoning)
            self._think(self._thought.feed(reasoning))
        if self._garbage and self._expect.hides_unk:
            self._garbage.feed_step(blank=not (content or reasoning or calls))
        if content:
            for piece in (content,) if len(content) <= _SLICE else _slices(content):
                if self.stopped_at is None:
                    self._route(self._splitter.feed(piece))
                    self._watch(piece)
        if calls:
            self._fragments.add(calls, whole=whole)
        events, self._events = self._events, []
        return events

    def finish(self, reason: str, tokens: float, *, at_token_limit: bool) -> list[Event]:
        # vLLM 0.20 reports a call that the limit cut off as finished.
        cut_short = reason in ("length", "repetition") or (
            at_token_limit and reason == "tool_calls"
        )
        if self._garbage:
            self._garbage.close()
            if self._expect.hides_unk and reason == "length":
                self._garbage.check_count(tokens)
        self._route(self._splitter.flush())
        self._end_thought(cut_short=cut_short)
        if self._scanner:
            self._sort(self._scanner.flush(cut_short=cut_short))
        if self._forced_json:
            self._end_forced_json(self._forced_json.take(), cut_short=cut_short)
        self._emit_backend_calls(cut_short=cut_short)
        if not self._calls and not self._cut_call:
            self._say(self._space.take())
        self._flush_text()

        if self.stopped_at is not None:
            cut_short, reason = False, "stop"
        elif self._cut_call:
            self._note("A tool call was cut off before its end, and was left out.")
            self._repairs.add("call_cut")
            cut_short = True
        elif self._thought_seen and not self._answering and not self._calls:
            self._only_thought(cut_short=cut_short)
        if cut_short:
            reason = "length"
        elif reason in ("stop", "tool_calls"):
            reason = self._calls.finish_reason(forced=self._expect.calls_forced)
        return [*self._events, Finish(reason)]

    def _watch(self, text: str) -> None:
        if self._garbage and self.stopped_at is None:
            self._garbage.feed(text)

    def _route(self, pieces: list[Thought | Text]) -> None:
        for piece in pieces:
            if isinstance(piece, Thought):
                self._repairs.add("thought_parsed")
                self._think(self._thought.feed(piece.text))
                continue
            if not self._answering and not piece.text.isspace():
                self._answering = True
                self._think(self._thought.flush() + self._thought.release())
                if self._expect.calls_forced and piece.text.lstrip().startswith(("{", "[")):
                    self._forced_json = Held()
            if self._forced_json:
                self._forced_json.add(piece.text)
            elif self._scanner:
                self._sort(self._scanner.feed(piece.text))
            else:
                self._say(piece.text)

    def _think(self, text: str) -> None:
        if text:
            self._thought_seen = True
            if self._thought_so_far:
                self._thought_so_far.add(text)
            if not self._expect.hide_thought:
                self._events.append(Thought(text))

    def _say(self, text: str) -> None:
        if self._expect.stops:
            text, self.stopped_at = self._stops.feed(text), self._stops.hit
        if text:
            self._events.append(Text(text))

    def _flush_text(self) -> None:
        if text := self._stops.flush():
            self._events.append(Text(text))

    def _end_thought(self, *, cut_short: bool) -> None:
        self._think(self._thought.flush())
        if self._answering or self._fragments.calls or cut_short:
            self._think(self._thought.release())
            return
        self._cut_call = self._thought.cut_call
        if calls := self._thought.take_calls():
            self._repairs.add("call_in_thought")
            self._sort([*calls])
        if text := self._thought.take_json():
            if parse_json(text) is None:
                self._think(text.rstrip())
            else:
                self._answering = True
                self._repairs.add("answer_in_thought")
                self._end_forced_json(text, cut_short=False)

    def _end_forced_json(self, text: str, *, cut_short: bool) -> None:
        tools = self._expect.tools if self._expect.calls_forced else None
        if calls := forced_calls(text, tools) if tools else []:
            self._sort([MarkupCall(name, values) for name, values in calls])
        elif tools and cut_short:
            self._cut_call = True
        else:
            self._say(self._space.take() + text)

    def _only_thought(self, *, cut_short: bool) -> None:
        if self._thought_so_far:
            self._events.append(Text(self._thought_so_far.take()))
            self._repairs.add("thought_as_answer")
            self._note("The model gave no answer, so its thought was copied to the content.")
        elif not cut_short:
            self._note("The model ended in its thought, and gave no answer.")
        else:
            self._note(
                "All the tokens went on the thought, as a thinking budget was not applied or was "
                "too large. Raise max_tokens, or switch thinking off."
            )

    def _sort(self, found: list[Found]) -> None:
        """White space around a call is markup, so it is held until we see what follows."""
        for piece in found:
            if isinstance(piece, MarkupCall):
                self._repairs.add("call_parsed")
                self._emit_call(None, piece.name, piece.values)
                self._after_call = True
            elif isinstance(piece, Unfinished):
                self._cut_call = True
            elif text := piece.lstrip() if self._after_call else piece:
                self._say(self._space.feed(text))
                self._after_call = False

    def _emit_backend_calls(self, *, cut_short: bool) -> None:
        calls = self._fragments.calls
        for call in calls:
            text = "".join(call.arguments)
            values = whole_object(text, self._calls.schema(call.name))
            # Backends close a cut-off call into valid JSON, so its looks prove nothing.
            if values is None or not call.name or (cut_short and call is calls[-1]):
                self._cut_call = True
            else:
                admitted = self._emit_call(call.id, call.name, values)
                if admitted and parse_json(admitted.arguments) != parse_json(text or "{}"):
                    self._repairs.add("call_arguments")

    def _emit_call(self, call_id: str | None, name: str, values: dict[str, Any]) -> Call | None:
        if self.stopped_at is not None:
            return None
        if call := self._calls.admit(call_id, name, values):
            self._flush_text()
            self._events.append(call)
        else:
            self._repairs.add("call_dropped")
        return call

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)


def _slices(text: str) -> list[str]:
    return [text[at : at + _SLICE] for at in range(0, len(text), _SLICE)]


def _scanner(tools: Tools | None) -> CallScanner | None:
    return CallScanner(tools.schemas) if tools and tools.choice != "none" else None
