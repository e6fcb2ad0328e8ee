"""Separate reasoning from the answer in streamed text, however it is chunked.

`ThinkSplitter` splits raw text at the think tags. `ReasoningParser` then trims the reasoning, and
holds back what may turn out to be a tool call or the answer.
"""

from gateway.core.events import ReasoningDelta, TextDelta, TextEvent
from gateway.families.template import THINK_CLOSE, THINK_OPEN
from gateway.parsing.buffers import BoundedBuffer, TrailingSpace, partial_tag_start
from gateway.parsing.markup import CallScanner, Scanned, UnfinishedCall
from gateway.parsing.tool_calls import ParsedCall

MAX_LEADING_SPACE = 256
# Not an Enum, whose members are slower to look up, as they are for every token.
_REASONING, _BEFORE_ANSWER, _ANSWER = "reasoning", "before the answer", "answer"


class ThinkSplitter:
    """Splits raw model text into reasoning and answer deltas.

    Only the first </think> ends the reasoning, and a tag counts in the answer only at its very
    start: later ones are the model quoting them.
    """

    def __init__(self, *, in_reasoning: bool, after_reasoning: bool, in_answer: bool) -> None:
        self._state = _REASONING if in_reasoning else _ANSWER if in_answer else _BEFORE_ANSWER
        self._after_reasoning = after_reasoning  # then the answer's leading newlines are markup
        self._held = ""
        self._fed = False

    def reasoning_came_separately(self) -> None:
        """Treat content as the answer, since the backend runs a reasoning parser after all."""
        if not self._fed:
            self._state, self._after_reasoning = _BEFORE_ANSWER, True

    def continue_reasoning(self) -> None:
        """Treat what follows as raw text that goes on with the reasoning."""
        self._state, self._fed = _REASONING, True

    def feed(self, text: str) -> list[TextEvent]:
        if self._state == _ANSWER:
            return [TextDelta(text)]
        self._fed = True
        if self._state == _REASONING and not self._held and "<" not in text:
            return [ReasoningDelta(text)] if text else []
        text, self._held = self._held + text, ""
        out: list[TextEvent] = []
        while text:
            read = self._in_reasoning if self._state == _REASONING else self._before_answer
            text = read(text, out)
        return out

    def flush(self) -> list[TextEvent]:
        held, self._held = self._held, ""
        if not held:
            return []
        return [ReasoningDelta(held) if self._state == _REASONING else TextDelta(held)]

    def _in_reasoning(self, text: str, out: list[TextEvent]) -> str:
        reasoning, closed, rest = text.partition(THINK_CLOSE)
        if closed:
            self._state, self._after_reasoning = _BEFORE_ANSWER, True
        else:
            at = partial_tag_start(reasoning, THINK_CLOSE)
            reasoning, self._held = reasoning[:at], reasoning[at:]
        if reasoning:
            out.append(ReasoningDelta(reasoning))
        return rest

    def _before_answer(self, text: str, out: list[TextEvent]) -> str:
        if self._after_reasoning:
            text = text.lstrip("\r\n")
        word = text.lstrip()
        if len(text) - len(word) <= MAX_LEADING_SPACE:
            if word.startswith(THINK_CLOSE):
                self._after_reasoning = True
                return word[len(THINK_CLOSE) :]
            if word.startswith(THINK_OPEN):
                self._state = _REASONING
                return word[len(THINK_OPEN) :]
            if THINK_OPEN.startswith(word) or THINK_CLOSE.startswith(word):
                self._held = text
                return ""
        self._state = _ANSWER
        out.append(TextDelta(text))
        return ""


class ReasoningParser:
    """Trims the reasoning, since vLLM versions differ on the newlines around it.

    Two things are held until more text shows what they were: calls at the end of the reasoning,
    which are real if nothing follows, and JSON, which a grammar may have forced out before the
    model could close its reasoning.
    """

    def __init__(self, scanner: CallScanner | None, *, structured: bool) -> None:
        self._scanner = scanner
        self._structured = structured
        self._start: str | None = ""  # None once the reasoning has begun
        self._space = TrailingSpace()
        self._held = BoundedBuffer()
        self._holding_json = False
        self._calls: list[ParsedCall] = []
        self.cut_call = False

    def feed(self, text: str) -> str:
        if self._start is not None:
            text = self._begin(self._start + text)
        if self._holding_json:
            self._held.add(text)
            return ""
        return (
            self._hold_calls(self._scanner.feed(text)) if self._scanner else self._space.feed(text)
        )

    def flush(self) -> str:
        """End the reasoning, and return the rest of it, except what may be a call or the answer."""
        start, self._start = self._start or "", None
        return self._hold_calls([start, *(self._scanner.flush() if self._scanner else ())])

    def release(self) -> str:
        """Return what was held as plain reasoning, since something followed it."""
        self._calls, self._holding_json, self.cut_call = [], False, False
        return self._space.feed(self._held.take())

    def take_calls(self) -> list[ParsedCall]:
        """Return the calls that ended the reasoning, and discard their markup."""
        calls, self._calls = self._calls, []
        if calls or self.cut_call:
            self._held.take()
        return calls

    def take_json(self) -> str:
        return self._held.take() if self._holding_json else ""

    def _begin(self, text: str) -> str:
        text = text.lstrip()
        while text.startswith(THINK_OPEN):
            text = text[len(THINK_OPEN) :].lstrip()
        if THINK_OPEN.startswith(text):
            self._start = text
            return ""
        self._start = None
        self._holding_json = self._structured and text[0] in "{["
        return text

    def _hold_calls(self, scanned: list[Scanned]) -> str:
        out = []
        for part in scanned:
            if isinstance(part, ParsedCall):
                self._calls.append(part)
                self._held.add(part.raw)
            elif isinstance(part, UnfinishedCall):
                self.cut_call = True
                self._held.add(part.raw)
            elif self._calls and not part.strip():
                self._held.add(part)
            elif part:
                out += [self.release(), self._space.feed(part)]
        return "".join(out)
