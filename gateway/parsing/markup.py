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
ends a value only when the markup around it agrees. The scanner finds where a call and its
parameters end, even if a tag lacks a bracket, and `tags` then reads them.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gateway.parsing.arguments import Schema, declared_parameters
from gateway.parsing.buffers import BoundedBuffer
from gateway.parsing.markdown import CodeTracker
from gateway.parsing.tags import GAP, OPEN_PARAMETER, closing_tag, read_parameters, tool_in_tag
from gateway.parsing.tool_calls import ObjectEndFinder, ParsedCall, parse_hermes_call
from gateway.parsing.unescape import MAX_SPACES, ZERO_WIDTH_SPACE, Escapes, unescape

_SPACE = r"\s{0,32}"
_LOOKAHEAD = 256  # longer than any end of a value
_WRAPPER, _WRAPPER_END = "<tool_call>", "</tool_call>"
_EXACT_TAGS = ("", _WRAPPER, "</parameter>", "</function>", _WRAPPER_END)


def _prefixes(*steps: str) -> str:
    """Return a pattern for the first few of `steps`, each of which matches its own prefixes."""
    return "".join(f"(?:{step}" for step in steps) + ")?" * len(steps)


def _either(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def _partial_opening(word: str, *then: str) -> str:
    bare = (_prefixes(*word, *attribute, GAP, "=", *then) for attribute in ("", " name"))
    return _either([_prefixes("<", GAP, *word, r"[ \t=:]", *then), *bare])


def _partial_closing(word: str) -> str:
    return _either([_prefixes("<", GAP, "/", GAP, *word, GAP), _prefixes("/", *word)])


def _word_or_its_start(word: str) -> str:
    """Return a pattern for `word`, or for as much of it as the text ends with."""
    return _either([word, _prefixes(*word) + r"\Z"])


_COPIED = rf"\u200b{{0,{MAX_SPACES}}}"  # a wrapper with such spaces was copied from the prompt
# With its first bracket lost, a tag opens a call only at the start of a line.
_OPENER = re.compile(
    f"<{_COPIED}{_word_or_its_start('tool_call')}|<{_word_or_its_start('function')}"
    rf"|t(?<=\nt){_word_or_its_start('ool_call>')}|f(?<=\nf){_word_or_its_start('unction=')}"
)
_OPEN_WRAPPER = rf"(?P<wrapper><{_COPIED}tool_call(?:{GAP}>)?|tool_call>){_SPACE}"
# A name holds brackets only as part of an escaped word.
_ESCAPED = r"\u200b[^<>\n]{0,64}"
_TOOL = rf"(?:[^<>\n]|<{_ESCAPED}>){{0,136}}+"
_HEADER = re.compile(
    rf"(?:{_OPEN_WRAPPER})?(?P<open><{GAP}function(?=[ \t=:])|function(?=(?: name)?{GAP}=))"
    rf"(?P<tag>{_TOOL})(?P<close>>|(?=\n|<[^\u200b]))"
)
_PARTIAL_HEADER = re.compile(
    f"{_prefixes('<', _COPIED, *'tool_call', GAP)}|{_prefixes(*'tool_call')}|(?:{_OPEN_WRAPPER})?"
    + _partial_opening("function", _TOOL, "<", _ESCAPED)
)
_ATTRIBUTE = re.compile(rf"[ \t]+name{GAP}=")
_JSON_HEADER = re.compile(rf"{_OPEN_WRAPPER}(?=\{{)")
_CLOSE_PARAMETER, _CLOSE_FUNCTION = closing_tag("parameter"), closing_tag("function")
_TAG = re.compile(rf"{_SPACE}(?:(?P<parameter>{OPEN_PARAMETER})|{_CLOSE_FUNCTION})")
_PARTIAL_TAG = re.compile(
    _SPACE + _either([_partial_opening("parameter"), _partial_closing("function")])
)
_REST_OF_TAG = re.compile(r"=?(?P<key>[^>\n]{0,136}+)>?+(?P<next>.)", re.DOTALL)
_NEXT_TAG = rf"{_SPACE}(?:<parameter=|{_CLOSE_FUNCTION})"
# For a model that forgot </parameter>.
_UNCLOSED = (
    rf"\n(?={_CLOSE_FUNCTION}{_SPACE}{closing_tag('tool_call')}|<parameter=([^<>\n]{{1,128}})>)"
)
_ON_ITS_LINE = rf"\n{_CLOSE_PARAMETER}(?={_NEXT_TAG})|{_UNCLOSED}"
# The lookaheads let the search pass quickly over text that holds no tag.
_INLINE_END = re.compile(rf"(?=[\n</])(?:{_ON_ITS_LINE}|{_CLOSE_PARAMETER}(?={_NEXT_TAG}))")
_BLOCK_END = re.compile(rf"(?=[\n</])(?:{_ON_ITS_LINE}|{_CLOSE_PARAMETER}(?=\n{_NEXT_TAG}))")
_END_START = re.compile(r"\n?[</]|\n\Z")
_CUT_END = re.compile(rf"\n</function>{_SPACE}\Z")
# When the model ended by itself, the last tags are its call's, even if one is missing.
_LAST_FUNCTION = closing_tag("function", last=True)
_LAST_WRAPPER = closing_tag("tool_call", last=True)
_LAST_TAGS = rf"{_LAST_FUNCTION}(?:{_SPACE}{_LAST_WRAPPER})?"
_LAST_END = re.compile(
    rf"(?:\n?{_CLOSE_PARAMETER}{_SPACE}(?:{_LAST_TAGS}|{_LAST_WRAPPER})|\n{_LAST_TAGS}){_SPACE}\Z"
)
_TRAILER = re.compile(_SPACE + closing_tag("tool_call"))
_PARTIAL_TRAILER = re.compile(_SPACE + _partial_closing("tool_call"))


@dataclass
class UnfinishedCall:
    """The markup of a call that the text ended inside."""

    raw: str


Scanned = str | ParsedCall | UnfinishedCall


class CallScanner:
    """A state machine that splits streamed text into plain text and tool calls.

    A call is unescaped once its end is found, so that markup which the model copied stays text.
    """

    def __init__(self, schemas: dict[str, Schema], escapes: Escapes) -> None:
        self._schemas = schemas
        self._escapes = escapes
        self._code = CodeTracker()
        self._state: Callable[[list[Scanned]], bool] = self._in_text
        self._buffer, self._at = "\n", 1  # the character before `_at` shows the start of a line
        self._call = ParsedCall("")
        self._doubtful = False  # it has no wrapper and a wrong first tag, so it may well be prose
        self._raw = BoundedBuffer()
        self._parameters: list[str] = []
        self._pending: set[str] = set()  # the declared parameters that the call has not begun
        self._value = BoundedBuffer()
        self._value_end = _BLOCK_END
        self._object = ObjectEndFinder()

    def feed(self, text: str) -> list[Scanned]:
        """Return the text and calls that are now certain, and hold the rest."""
        self._buffer, self._at = self._buffer[self._at - 1 :] + text, 1
        out: list[Scanned] = []
        while self._at < len(self._buffer) and self._state(out):
            pass
        return out

    def flush(self, *, cut_short: bool = True) -> list[Scanned]:
        """Return all that is held. `cut_short` says that the model did not end by itself."""
        out: list[Scanned] = []
        if self._state == self._in_json:
            text = self._value.take().rstrip()
            if text.endswith(_WRAPPER_END):  # it was not cut off, but its quotes do not match
                self._end_json(text.removesuffix(_WRAPPER_END), out)
        elif self._state in (self._in_value, self._between_values):
            self._read_last_tags(cut_short=cut_short)
        rest, self._buffer, self._at = self._buffer[self._at :], "\n", 1
        if self._state == self._after_call:
            self._raw.add(rest)
            self._end_call(out)
        elif self._began_a_call(rest, cut_short):
            out.append(UnfinishedCall(self._raw.take() + rest))
        elif rest := self._raw.take() + rest:
            out.append(rest)
        self._state = self._in_text
        return out

    # Each state consumes what it can, and returns False when it needs more input.

    def _in_text(self, out: list[Scanned]) -> bool:
        opener = _OPENER.search(self._buffer, self._at)
        if opener is None:
            self._release(len(self._buffer), out)
            return False
        self._release(opener.start(), out)
        header = _HEADER.match(self._buffer, self._at)
        if not (self._code.in_code or ZERO_WIDTH_SPACE in opener[0]):
            if header and self._begin_markup(header):
                return True
            if wrapper := _JSON_HEADER.match(self._buffer, self._at):
                self._begin_call("", repaired=wrapper["wrapper"] != _WRAPPER)
                self._consume(wrapper.end())
                self._object, self._state = ObjectEndFinder(), self._in_json
                return True
        if not header and _PARTIAL_HEADER.fullmatch(self._buffer, self._at):
            return False
        # All of a quoted header, or its second line would pass for a call with no wrapper.
        self._release((header or opener).end(), out)
        return True

    def _between_values(self, out: list[Scanned]) -> bool:
        tag = _TAG.match(self._buffer, self._at)
        if tag and tag["parameter"]:
            self._consume(tag.start("parameter"))
            self._value.add(self._consume(tag.end()))
            self._state = self._value_start
        elif tag:
            self._consume_tag(tag)
            self._state = self._after_call
        elif _PARTIAL_TAG.fullmatch(self._buffer, self._at):
            return False
        else:
            self._not_a_call(out)
        return True

    def _in_json(self, out: list[Scanned]) -> bool:
        end = self._object.find(self._buffer, self._at)
        self._value.add(self._consume(len(self._buffer) if end is None else end))
        if end is None:
            return False
        text = self._value.take()
        # Models forget the outer brace, after arguments that they did close.
        forgot = self._object.depth == 1 and text.rstrip().endswith("}")
        self._end_json(text + "}" * forgot, out)
        return True

    def _value_start(self, out: list[Scanned]) -> bool:
        if (tag := _REST_OF_TAG.match(self._buffer, self._at)) is None:
            return False
        self._pending.discard(tag["key"].strip())
        self._value_end = _BLOCK_END if tag["next"] in "\r\n" else _INLINE_END
        self._state = self._in_value
        return True

    def _in_value(self, out: list[Scanned]) -> bool:
        for end in self._value_end.finditer(self._buffer, self._at):
            if end[1] is None or end[1] in self._pending:
                self._end_value(end)
                self._state = self._between_values
                return True
        start = _END_START.search(self._buffer, max(self._at, len(self._buffer) - _LOOKAHEAD))
        self._value.add(self._consume(start.start() if start else len(self._buffer)))
        return False

    def _after_call(self, out: list[Scanned]) -> bool:
        if trailer := _TRAILER.match(self._buffer, self._at):
            self._consume_tag(trailer)
        elif _PARTIAL_TRAILER.fullmatch(self._buffer, self._at):
            return False
        self._end_call(out)
        return True

    def _begin_markup(self, header: re.Match[str]) -> bool:
        """Begin a call and return True, unless the header can only be text.

        A tool that was not offered needs a wrapper and a correct tag. An offered one needs a
        wrapper or a bracket.
        """
        tag, wrapper = unescape(header["tag"], self._escapes), header["wrapper"]
        bracketed = header["open"] == "<function" and tag.startswith("=") and header["close"]
        written = tag[1:].strip() if bracketed else ""
        name = written if written in self._schemas else tool_in_tag(tag, self._schemas)
        if wrapper:
            name = name or written
        elif _ATTRIBUTE.match(tag):
            return False  # it is well-formed XML, which an answer may be about
        if not name or not (wrapper or header["open"].startswith("<") or header["close"]):
            return False
        self._begin_call(name, repaired=name != written or wrapper not in (None, _WRAPPER))
        self._doubtful = not wrapper and name != written
        self._pending = set(declared_parameters(self._schemas.get(name, {})))
        self._consume(header.end())
        self._state = self._between_values
        return True

    def _begin_call(self, name: str, *, repaired: bool) -> None:
        self._call = ParsedCall(name, repaired=repaired)
        self._parameters, self._doubtful = [], False

    def _began_a_call(self, rest: str, cut_short: bool) -> bool:
        """Return True if what is held is the start of a call.

        A reply that ends by itself with the bare tag was only naming it.
        """
        if self._state != self._in_text:
            return not self._doubtful
        named = not cut_short and not any(mark in rest[1:] for mark in "<=")
        return rest.startswith(_WRAPPER) and not (named or self._code.in_code)

    def _read_last_tags(self, *, cut_short: bool) -> None:
        """End the call, if the text ends with closing tags that were waiting for more."""
        if self._state == self._in_value:
            if end := (_CUT_END if cut_short else _LAST_END).search(self._buffer, self._at):
                self._end_value(end)
                self._state = self._after_call
        elif not cut_short and self._buffer[self._at :].strip() == "</function":
            self._call.repaired, self._state = True, self._after_call

    def _end_value(self, end: re.Match[str]) -> None:
        self._value.add(self._consume(end.start()))
        self._consume_tag(end)
        self._parameters.append(unescape(self._value.take(), self._escapes))

    def _end_json(self, text: str, out: list[Scanned]) -> None:
        if call := parse_hermes_call(unescape(text, self._escapes), self._schemas):
            call.repaired |= self._call.repaired
            self._call, self._state = call, self._after_call
        else:
            self._not_a_call(out)

    def _end_call(self, out: list[Scanned]) -> None:
        call = self._call
        if self._parameters:
            read = read_parameters(self._parameters, self._schemas.get(call.name, {}))
            if read is None:
                self._not_a_call(out)
                return
            call.values, call.repaired = read[0], call.repaired or read[1]
        call.raw = self._raw.take()
        out.append(call)
        self._state = self._in_text

    def _not_a_call(self, out: list[Scanned]) -> None:
        out.append(self._raw.take())
        self._state = self._in_text

    def _consume_tag(self, tag: re.Match[str]) -> None:
        self._call.repaired |= self._consume(tag.end()).strip() not in _EXACT_TAGS

    def _consume(self, to: int) -> str:
        text, self._at = self._buffer[self._at : to], to
        self._raw.add(text)
        return text

    def _release(self, to: int, out: list[Scanned]) -> None:
        text, self._at = self._buffer[self._at : to], to
        if text:
            self._code.feed(text)
            out.append(text)
