"""Find tool calls in streamed text: a Hermes JSON object in the wrapper, or `qwen3_coder`.

    <tool_call>
    <function=NAME>
    <parameter=KEY>
    VALUE
    </parameter>
    </function>
    </tool_call>

The result does not depend on chunking, time is linear in the text, and every character comes
out again, as text or in a call's `raw`. This is not XML: nothing is escaped, so a closing tag
ends a value only when the markup around it agrees.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.parsing.arguments import Schema, declared_parameters
from gateway.parsing.buffers import BoundedBuffer, partial_tag_start
from gateway.parsing.tool_calls import ObjectEndFinder, parse_hermes_call

_SPACE = r"\s{0,32}"
_NAME = r"[^<>\n]{1,128}"
_PARTIAL_NAME = r"[^<>\n]{0,128}"
_LOOKAHEAD = 256  # longer than anything that the patterns below match
_OPENERS = ("<tool_call>", "<function=")
_WRAPPER_END = "</tool_call>"
_FENCE = re.compile(r"`{3,}|~{3,}")
_LINE_START = 32  # characters, which is more than any fence


def _prefixes(literal: str, then: str = "") -> str:
    """Return a pattern for any prefix of `literal`, or for all of it followed by `then`."""
    return "".join(f"(?:{re.escape(char)}" for char in literal) + then + ")?" * len(literal)


_OPENER = re.compile("|".join(_OPENERS))
_HEADER = re.compile(rf"(<tool_call>{_SPACE})?<function=({_NAME})>")
_PARTIAL_HEADER = re.compile(rf"(?:<tool_call>{_SPACE})?{_prefixes('<function=', _PARTIAL_NAME)}")
_JSON_HEADER = re.compile(rf"<tool_call>{_SPACE}(?=\{{)")
_TAG = re.compile(rf"{_SPACE}(?:<parameter=({_NAME})>|</function>)")
_PARTIAL_TAG = re.compile(
    rf"{_SPACE}(?:{_prefixes('<parameter=', _PARTIAL_NAME)}|{_prefixes('</function>')})"
)
_NEXT_TAG = rf"{_SPACE}(?:<parameter=|</function>)"
# The last two are for a model that forgot </parameter>.
_UNCLOSED = rf"\n(?=</function>{_SPACE}</tool_call>)|\n(?=<parameter=({_NAME})>)"
_INLINE_END = re.compile(rf"\n?</parameter>(?={_NEXT_TAG})|{_UNCLOSED}")
_BLOCK_END = re.compile(rf"\n</parameter>(?={_NEXT_TAG})|</parameter>(?=\n{_NEXT_TAG})|{_UNCLOSED}")
_LAST_VALUE_END = re.compile(rf"\n(?=</function>{_SPACE}\Z)")
_TRAILER = re.compile(rf"{_SPACE}{_WRAPPER_END}")
_PARTIAL_TRAILER = re.compile(_SPACE + _prefixes(_WRAPPER_END))


@dataclass
class MarkupCall:
    """A tool call found in the model's text, with the markup that it was written as."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    raw: str = ""


@dataclass
class UnfinishedCall:
    """The markup of a call that the text ended inside."""

    raw: str


Scanned = str | MarkupCall | UnfinishedCall


class CallScanner:
    """A state machine that splits streamed text into plain text and tool calls."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self._schemas = schemas
        self._code = CodeTracker()
        self._state: Callable[[list[Scanned]], bool] = self._in_text
        self._buffer = ""
        self._at = 0
        self._call = MarkupCall("")
        self._raw = BoundedBuffer()
        self._key = ""
        self._value = BoundedBuffer()
        self._value_end = _BLOCK_END
        self._object = ObjectEndFinder()

    def feed(self, text: str) -> list[Scanned]:
        """Return the text and calls that are now certain, and hold the rest."""
        self._buffer, self._at = self._buffer[self._at :] + text, 0
        out: list[Scanned] = []
        while self._at < len(self._buffer) and self._state(out):
            pass
        return out

    def flush(self, *, cut_short: bool = True) -> list[Scanned]:
        """Return all that is held. `cut_short` says that the model did not end by itself."""
        out: list[Scanned] = []
        if self._state == self._in_value and (
            end := _LAST_VALUE_END.search(self._buffer, self._at)
        ):
            self._end_value(end)
            out += self.feed("")
        if self._state == self._in_json and self._value.take().rstrip().endswith(_WRAPPER_END):
            self._not_a_call(out)  # it was not cut off, but its quotes do not match
        rest, self._buffer, self._at = self._buffer[self._at :], "", 0
        if self._state == self._after_call:
            self._raw.add(rest)
            self._end_call(out)
        elif self._state != self._in_text or self._began_a_call(rest, cut_short):
            out.append(UnfinishedCall(self._raw.take() + rest))
        elif rest:
            out.append(rest)
        self._state = self._in_text
        return out

    # Each state consumes what it can, and returns False when it needs more input.

    def _in_text(self, out: list[Scanned]) -> bool:
        opener = _OPENER.search(self._buffer, self._at)
        if opener is None:
            self._release(self._at + partial_tag_start(self._buffer[self._at :], *_OPENERS), out)
            return False
        self._release(opener.start(), out)
        header = _HEADER.match(self._buffer, self._at)
        if not self._code.in_code:
            if header and (header[1] or header[2].strip() in self._schemas):
                self._call = MarkupCall(header[2].strip())
                self._consume(header.end())
                self._state = self._between_values
                return True
            if wrapper := _JSON_HEADER.match(self._buffer, self._at):
                self._consume(wrapper.end())
                self._object, self._state = ObjectEndFinder(), self._in_json
                return True
        if _PARTIAL_HEADER.fullmatch(self._buffer, self._at):
            return False
        # All of a quoted header, or its second line would pass for a call with no wrapper.
        self._release((header or opener).end(), out)
        return True

    def _between_values(self, out: list[Scanned]) -> bool:
        if tag := _TAG.match(self._buffer, self._at):
            self._consume(tag.end())
            self._key = (tag[1] or "").strip()
            self._state = self._value_start if tag[1] else self._after_call
            return True
        if _PARTIAL_TAG.fullmatch(self._buffer, self._at):
            return False
        return self._not_a_call(out)

    def _in_json(self, out: list[Scanned]) -> bool:
        end = self._object.find(self._buffer, self._at)
        self._value.add(self._consume(len(self._buffer) if end is None else end))
        if end is None:
            return False
        text = self._value.take()
        # Models forget the outer brace, after arguments that they did close.
        forgot = self._object.depth == 1 and text.rstrip().endswith("}")
        if (call := parse_hermes_call(text + "}" * forgot)) is None:
            return self._not_a_call(out)
        self._call, self._state = MarkupCall(*call), self._after_call
        return True

    def _not_a_call(self, out: list[Scanned]) -> bool:
        out.append(self._raw.take())
        self._state = self._in_text
        return True

    def _value_start(self, out: list[Scanned]) -> bool:
        self._value_end = _BLOCK_END if self._buffer[self._at] in "\r\n" else _INLINE_END
        self._state = self._in_value
        return True

    def _in_value(self, out: list[Scanned]) -> bool:
        for end in self._value_end.finditer(self._buffer, self._at):
            if end[1] is None or self._is_pending_parameter(end[1]):
                self._end_value(end)
                return True
        self._value.add(self._consume(max(self._at, len(self._buffer) - _LOOKAHEAD)))
        return False

    def _after_call(self, out: list[Scanned]) -> bool:
        if trailer := _TRAILER.match(self._buffer, self._at):
            self._consume(trailer.end())
        elif _PARTIAL_TRAILER.fullmatch(self._buffer, self._at):
            return False
        self._end_call(out)
        return True

    def _began_a_call(self, rest: str, cut_short: bool) -> bool:
        """Return True if the held text is the start of a call.

        A reply that ends by itself with the bare tag was only naming it.
        """
        named = not cut_short and rest.rstrip() == _OPENERS[0]
        return rest.startswith(_OPENERS[0]) and not (named or self._code.in_code)

    def _is_pending_parameter(self, key: str) -> bool:
        known = declared_parameters(self._schemas.get(self._call.name, {}))
        return key in known and key != self._key and key not in self._call.values

    def _end_value(self, end: re.Match[str]) -> None:
        self._value.add(self._consume(end.start()))
        self._consume(end.end())
        value = self._value.take()
        # The line break after the opening tag shows which kind the markup uses.
        crlf = value.startswith("\r\n")
        self._call.values[self._key] = (
            value[2:].removesuffix("\r") if crlf else value.removeprefix("\n")
        )
        self._state = self._between_values

    def _end_call(self, out: list[Scanned]) -> None:
        self._call.raw = self._raw.take()
        out.append(self._call)
        self._state = self._in_text

    def _consume(self, to: int) -> str:
        text, self._at = self._buffer[self._at : to], to
        self._raw.add(text)
        return text

    def _release(self, to: int, out: list[Scanned]) -> None:
        text, self._at = self._buffer[self._at : to], to
        if text:
            self._code.feed(text)
            out.append(text)


class CodeTracker:
    """Tracks whether the text so far ends in Markdown code, where markup is only quoted."""

    def __init__(self) -> None:
        self._fence = ""  # the marks that opened it
        self._line_start = ""
        self._ticks = 0
        self._after_tick = False

    @property
    def in_code(self) -> bool:
        return bool(self._fence) or self._after_tick or self._ticks % 2 == 1

    def feed(self, text: str) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                self._end_line()
            if part:
                self._line_start = (self._line_start + part).lstrip()[:_LINE_START]
                self._ticks += part.count("`")
                self._after_tick = part.endswith("`")

    def _end_line(self) -> None:
        if marks := _FENCE.match(self._line_start):
            if self._fence:
                # A shorter fence, or one that names a language, is part of what is quoted.
                closes = marks[0].startswith(self._fence) and self._line_start.rstrip() == marks[0]
                self._fence = "" if closes else self._fence
            elif self._ticks <= len(marks[0]):  # more would make it inline code
                self._fence = marks[0]
        self._line_start, self._ticks, self._after_tick = "", 0, False
