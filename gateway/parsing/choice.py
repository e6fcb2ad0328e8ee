"""Parse one choice's deltas into events, the same whether or not the backend runs parsers.

Content passes through `ThinkSplitter`. Reasoning then goes to `ReasoningParser`, and the answer
through `CallScanner` and `StopFilter`. Calls that the backend parsed are assembled apart, and
emitted at the end. Every call passes through `ToolCallFilter`. Text is unescaped after it is
parsed, so that copied markup stays text, and before stop strings are looked for.
"""

from functools import partial
from typing import Any

from msgspec import Struct

from gateway.core.events import Event, Finish, ReasoningDelta, TextDelta, TextEvent, ToolCallDelta
from gateway.core.request import Tools
from gateway.parsing.buffers import BoundedBuffer, StopFilter, TrailingSpace
from gateway.parsing.degenerate import DegenerateOutputDetector
from gateway.parsing.fields import add_note
from gateway.parsing.literals import parse_json
from gateway.parsing.markup import CallScanner, Scanned, UnfinishedCall
from gateway.parsing.prefill import FieldJoiner
from gateway.parsing.reasoning import ReasoningParser, ThinkSplitter
from gateway.parsing.tool_calls import (
    ParsedCall,
    ToolCallAssembler,
    ToolCallFilter,
    parse_backend_call,
    parse_forced_calls,
)
from gateway.parsing.unescape import Escapes, Unescaper, unescape
from gateway.parsing.written import WrittenText

_SLICE_CHARS = 4096  # chunking changes nothing, and short chunks keep every rescan short


class ParserConfig(Struct, frozen=True):
    """What the request and the backend's capabilities say about how to parse the reply."""

    thinking: bool | None
    starts_in_reasoning: bool  # the content is raw text, after a prompt that ends in <think>
    starts_in_answer: bool = False  # the client's prefill has begun it
    joins_fields: bool = False  # a server's parser has read the rest of a prefill's reasoning
    escapes: Escapes = frozenset()
    tools: Tools | None = None
    calls_forced: bool = False  # a grammar makes the model call, perhaps as bare JSON
    structured: bool = False
    hide_reasoning: bool = False
    reasoning_as_answer: bool = False  # when there is no other answer
    stops: tuple[str, ...] = ()
    keep_stop: bool = False
    ignore_eos: bool = False  # a load test, whose output may well repeat
    n: int = 1
    max_tokens: int | None = None
    context: int | None = None
    trusted_context: int | None = None
    hides_unk: bool = False  # a run of <unk> would arrive as tokens with no text
    default_budget: int | None = None  # the gateway's cap on reasoning, if the client gave none
    kept_bytes: int = 0  # of each choice's text, for resuming it


class ChoiceParser:
    """Parses one choice. A reply's choices share `notes`, `repairs` and `runs`."""

    def __init__(
        self, config: ParserConfig, notes: list[str], repairs: set[str], runs: list[str]
    ) -> None:
        self._config = config
        self._repairs = repairs
        self._note = partial(add_note, notes)  # no method, or the call filter would close a cycle
        self._detector = None if config.ignore_eos else DegenerateOutputDetector(runs)
        self.written = WrittenText(config.kept_bytes) if config.kept_bytes else None
        self._joiner = FieldJoiner() if config.joins_fields else None
        self._splitter = ThinkSplitter(
            in_reasoning=config.starts_in_reasoning,
            after_reasoning=bool(config.thinking),
            in_answer=config.starts_in_answer,
        )
        may_be_json = config.structured or config.calls_forced
        self._reasoning = ReasoningParser(_make_scanner(config), structured=may_be_json)
        self._reasoning_so_far = BoundedBuffer() if config.reasoning_as_answer else None
        self._scanner = _make_scanner(config)
        self._forced_json: BoundedBuffer | None = None
        self._space = TrailingSpace()
        self._stops = StopFilter(config.stops, keep_stop=config.keep_stop)
        self._assembler = ToolCallAssembler()
        self._calls = ToolCallFilter(config.tools, self._note, repairs)
        self._events: list[Event] = []
        self._reasoning_seen = False
        self._answering = False
        self._after_call = False
        self._cut_call = False
        # The stop string after which all is ignored. No property, since each token reads it often.
        self.stopped_at: str | None = None
        # While text passes through unchanged: the field that it comes in, and its kind of event.
        self._passing_field = ""
        self._passing_as: type[TextEvent] = TextDelta

    def feed(
        self, reasoning: str | None, content: str | None, calls: list[Any] | None, *, complete: bool
    ) -> list[Event]:
        """Return the events of one delta. `complete` marks a non-streaming reply's message."""
        self._passing_field = ""
        if self._joiner:
            content = self._joiner.feed(reasoning or "", content or "")
        elif reasoning and self._config.thinking is False:
            # The parser is waiting for a closing tag that the prompt already holds.
            content = reasoning + (content or "")
            self._repairs.add("answer_in_thought")
        elif reasoning:
            if self.written:
                self.written.add(reasoning, reasoning=True)
            self._splitter.reasoning_came_separately()
            self._check_degenerate(reasoning)
            self._emit_reasoning(self._reasoning.feed(reasoning))
        if self._detector and self._config.hides_unk:
            self._detector.feed_delta(blank=not (content or reasoning or calls))
        if content:
            if self.written:
                self.written.add(content)
            for part in (content,) if len(content) <= _SLICE_CHARS else _slices(content):
                if self.stopped_at is None:
                    self._route(self._splitter.feed(part))
                    self._check_degenerate(part)
        if calls:
            self._assembler.add(calls, complete=complete)
            if self.written:
                self.written.calls += 1
        events, self._events = self._events, []
        return events

    def feed_plain(self, field: str, text: str) -> list[Event]:
        """Do as `feed` would with a delta that has only this text, and see if more can skip it."""
        reasoning, content = (None, text) if field == "content" else (text, None)
        events = self.feed(reasoning, content, None, complete=False)
        if _is_ordinary(text) and self._looks_only_for_tags(field):
            for kind in (ReasoningDelta, TextDelta):
                if events == [kind(text)]:  # it came out whole, so no stage holds any text
                    self._passing_field, self._passing_as = field, kind
        return events

    def pass_through(self, field: str, text: str) -> TextEvent | None:
        """Return the one event of a plain delta that can skip every stage, or do nothing."""
        if field != self._passing_field or not _is_ordinary(text):
            return None
        if self.written:
            self.written.add(text, reasoning=field != "content")
        if self._detector:
            self._detector.feed(text)
        return self._passing_as(text)

    def replay(self, written: WrittenText, content: str, *, release: bool = False) -> None:
        """Parse again what the client has seen: the reasoning of `written`, and then `content`.

        With `release`, the client has also seen what unescaping would now hold back.
        """
        self.feed(written.reasoning, None, None, complete=False)
        if written.continues_reasoning:
            self._continue_reasoning()
        self.feed(None, content, None, complete=False)
        if release:
            self._flush_reasoning(cut_short=False)
            self._flush_text(cut_short=False)
            self._events = []

    def expect_continuation(self, *, in_reasoning: bool, raw: bool) -> None:
        """Read what follows as the rest of the text. With `raw`, no server's parser divides it."""
        self._passing_field = ""
        if in_reasoning:
            self._continue_reasoning()
        self._joiner = FieldJoiner(closed=not in_reasoning, raw=raw)

    def finish(self, reason: str, tokens: float, *, at_token_limit: bool) -> list[Event]:
        """Return the events for all that is still held, and then `Finish`.

        `reason` is the backend's finish reason, and `tokens` this choice's completion tokens.
        """
        # vLLM 0.20 reports a call that the limit cut off as finished.
        cut_short = reason in ("length", "repetition") or (
            at_token_limit and reason == "tool_calls"
        )
        if joiner := self._joiner:
            self._joiner = None
            self._events = self.feed(None, joiner.flush(), None, complete=False)
        if self._detector:
            self._detector.close()
            if self._config.hides_unk and reason == "length":
                self._detector.check_count(tokens)
        self._route(self._splitter.flush())
        self._end_reasoning(cut_short=cut_short)
        if self._scanner:
            self._emit_scanned(self._scanner.flush(cut_short=cut_short))
        if self._forced_json:
            self._end_forced_json(self._forced_json.take(), cut_short=cut_short)
        self._emit_backend_calls(cut_short=cut_short)
        if not self._calls and not self._cut_call:
            self._emit_text(self._space.take())
        # A stop string that the server applied can cut a word too.
        self._flush_text(cut_short=cut_short or bool(self._config.stops))
        self._flush_stops()

        if self.stopped_at is not None:
            cut_short, reason = False, "stop"
        elif self._cut_call:
            self._note("A tool call was cut off before its end, and was left out.")
            self._repairs.add("call_cut")
            cut_short = True
        elif self._reasoning_seen and not self._answering and not self._calls:
            self._handle_missing_answer(cut_short=cut_short)
        if cut_short:
            reason = "length"
        elif reason in ("stop", "tool_calls"):
            reason = self._calls.finish_reason(forced=self._config.calls_forced)
        return [*self._events, Finish(reason)]

    def _looks_only_for_tags(self, field: str) -> bool:
        """Return True if no stage needs this field's text but to find think tags and trim it."""
        config = self._config
        if field != "content" and config.thinking is False:
            return False
        stages = self._joiner, self._scanner, self._reasoning_so_far, config.stops, config.escapes
        return not any(stages)

    def _continue_reasoning(self) -> None:
        self._splitter.continue_reasoning()
        if self.written:
            self.written.continues_reasoning = True

    def _check_degenerate(self, text: str) -> None:
        if self._detector and self.stopped_at is None:
            self._detector.feed(text)

    def _route(self, parts: list[TextEvent]) -> None:
        """Send reasoning to its parser, and the answer to the call scanner or the client."""
        for part in parts:
            if isinstance(part, ReasoningDelta):
                self._repairs.add("thought_parsed")
                self._emit_reasoning(self._reasoning.feed(part.text))
                continue
            if not self._answering and not part.text.isspace():
                self._answering = True
                self._emit_reasoning(self._reasoning.flush() + self._reasoning.release())
                self._flush_reasoning(cut_short=False)
                if self._config.calls_forced and part.text.lstrip().startswith(("{", "[")):
                    self._forced_json = BoundedBuffer()
            if self._forced_json:
                self._forced_json.add(part.text)
            elif self._scanner:
                self._emit_scanned(self._scanner.feed(part.text))
            else:
                self._emit_text(part.text)

    def _emit_reasoning(self, text: str) -> None:
        if text:
            self._reasoning_seen = True
            if self._reasoning_so_far:
                self._reasoning_so_far.add(text)
            if not self._config.hide_reasoning:
                self._events.append(ReasoningDelta(text))

    def _emit_text(self, text: str) -> None:
        if self._config.stops:
            text, self.stopped_at = self._stops.feed(text), self._stops.hit
        if text:
            self._events.append(TextDelta(text))

    def _flush_reasoning(self, *, cut_short: bool) -> None:
        """Emit what `_emit_reasoning` held back. Only a subclass holds any."""

    def _flush_text(self, *, cut_short: bool) -> None:
        """Emit what `_emit_text` held back before the stop filter. Only a subclass holds any."""

    def _flush_stops(self) -> None:
        if text := self._stops.flush():
            self._events.append(TextDelta(text))

    def _end_reasoning(self, *, cut_short: bool) -> None:
        """Flush the reasoning. If nothing followed it, a call or JSON at its end is the answer."""
        self._emit_reasoning(self._reasoning.flush())
        if self._answering or self._assembler.calls or cut_short:
            self._emit_reasoning(self._reasoning.release())
            self._flush_reasoning(cut_short=cut_short)
            return
        self._cut_call = self._reasoning.cut_call
        calls, text = self._reasoning.take_calls(), self._reasoning.take_json()
        is_answer = parse_json(text) is not None
        if not is_answer:
            self._emit_reasoning(text.rstrip())
        self._flush_reasoning(cut_short=False)
        if calls:
            self._repairs.add("call_in_thought")
            self._emit_scanned([*calls])
        if is_answer:
            self._answering = True
            self._repairs.add("answer_in_thought")
            self._end_forced_json(text, cut_short=False)

    def _end_forced_json(self, text: str, *, cut_short: bool) -> None:
        tools = self._config.tools if self._config.calls_forced else None
        if (
            calls := parse_forced_calls(unescape(text, self._config.escapes), tools)
            if tools
            else []
        ):
            self._emit_scanned([*calls])
        elif tools and cut_short:
            self._cut_call = True
        else:
            self._emit_text(self._space.take() + text)

    def _handle_missing_answer(self, *, cut_short: bool) -> None:
        if self._reasoning_so_far:
            self._events.append(TextDelta(self._reasoning_so_far.take()))
            self._repairs.add("thought_as_answer")
            self._note("The model gave no answer, so its thought was copied to the content.")
        elif not cut_short:
            self._note("The model ended in its thought, and gave no answer.")
        else:
            self._note(
                "All the tokens went on the thought, as a thinking budget was not applied or was "
                "too large. Raise max_tokens, or switch thinking off."
            )

    def _emit_scanned(self, scanned: list[Scanned]) -> None:
        """Emit the scanner's text and calls.

        White space around a call is markup, so it is held until we see what follows.
        """
        for part in scanned:
            if isinstance(part, ParsedCall):
                self._repairs.add("call_parsed")
                self._emit_call(None, part)
                self._after_call = True
            elif isinstance(part, UnfinishedCall):
                self._cut_call = True
            elif text := part.lstrip() if self._after_call else part:
                self._emit_text(self._space.feed(text))
                self._after_call = False

    def _emit_backend_calls(self, *, cut_short: bool) -> None:
        calls, escapes = self._assembler.calls, self._config.escapes
        for call in calls:
            text = unescape("".join(call.arguments), escapes)
            parsed = parse_backend_call(unescape(call.name, escapes), text, self._calls.schemas)
            # Backends close a cut-off call into valid JSON, so validity proves nothing.
            if parsed is None or (cut_short and call is calls[-1]):
                self._cut_call = True
            else:
                accepted = self._emit_call(call.id, parsed)
                if accepted and parse_json(accepted.arguments) != parse_json(text or "{}"):
                    self._repairs.add("call_arguments")

    def _emit_call(self, call_id: str | None, parsed: ParsedCall) -> ToolCallDelta | None:
        self._flush_text(cut_short=False)
        if self.stopped_at is not None:
            return None
        if call := self._calls.accept(call_id, parsed):
            self._flush_stops()
            self._events.append(call)
        return call


class UnescapingChoiceParser(ChoiceParser):
    """Also unescapes the reasoning and the answer. A subclass, so that others pay nothing."""

    def __init__(
        self, config: ParserConfig, notes: list[str], repairs: set[str], runs: list[str]
    ) -> None:
        super().__init__(config, notes, repairs, runs)
        self._reasoning_unescaper = Unescaper(config.escapes)
        self._text_unescaper = Unescaper(config.escapes)

    def _emit_reasoning(self, text: str) -> None:
        super()._emit_reasoning(self._reasoning_unescaper.feed(text))

    def _emit_text(self, text: str) -> None:
        super()._emit_text(self._text_unescaper.feed(text))

    def _flush_reasoning(self, *, cut_short: bool) -> None:
        super()._emit_reasoning(self._reasoning_unescaper.flush(cut_short=cut_short))

    def _flush_text(self, *, cut_short: bool) -> None:
        super()._emit_text(self._text_unescaper.flush(cut_short=cut_short))


def make_choice_parser(
    config: ParserConfig, notes: list[str], repairs: set[str], runs: list[str]
) -> ChoiceParser:
    make = UnescapingChoiceParser if config.escapes else ChoiceParser
    return make(config, notes, repairs, runs)


def _is_ordinary(text: str) -> bool:
    """Return True if the text begins no tag, and does not end in space that may be trimmed."""
    return "<" not in text and not text[-1].isspace()


def _slices(text: str) -> list[str]:
    return [text[at : at + _SLICE_CHARS] for at in range(0, len(text), _SLICE_CHARS)]


def _make_scanner(config: ParserConfig) -> CallScanner | None:
    tools = config.tools
    return CallScanner(tools.schemas, config.escapes) if tools and tools.choice != "none" else None
