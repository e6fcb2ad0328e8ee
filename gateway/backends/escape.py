"""Keep text from being read as a command by the tokenizer, the template or vLLM.

A zero-width space goes after the first character of the word. Nothing is ever deleted, and a word
is touched only where it could act. A model copies what it is shown, so the reply's parser takes
the spaces out again. To let it tell ours from the user's, a word that already has such a space
gets one more, wherever it stands.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from gateway.core.patterns import find_words
from gateway.core.request import Json, Message, Text
from gateway.families.base import Family
from gateway.families.template import ANY_SWITCH, THINK_CLOSE
from gateway.parsing.unescape import (
    MAX_SPACES,
    ZERO_WIDTH_SPACE,
    EscapedWord,
    Escapes,
    may_hold_spaces,
    spaced_words,
)

# In a call, its result or a file, these could close it or pose as the model's own words.
_MARKUP = re.compile(r"</?(?:think|tool_call|tool_response)>")
# The first would hide a switch that stands between its brackets. The second, with a switch
# inside it, is no closing tag to the template, which would then obey the /think in it.
_AROUND_A_SWITCH = ("<>", THINK_CLOSE)


class _Words(NamedTuple):
    """The words to escape in each place."""

    in_tools: re.Pattern[str]
    in_prompts: re.Pattern[str]
    in_prefill: re.Pattern[str]
    in_answers: re.Pattern[str]
    in_results: re.Pattern[str]


@cache
def _words_for(family: Family, media: tuple[str, ...], fold_answers: bool) -> _Words:
    words = [*family.control, *(word for kind in media for word in family.placeholders(kind))]
    switch = [ANY_SWITCH] if family.switch_word else []
    folded = switch if fold_answers else []
    return _Words(
        in_tools=_pattern(words),
        in_prompts=_pattern(words + switch),
        in_prefill=_pattern(words + folded),
        # Quoted tags come back unescaped, and templates cut an earlier answer at the closing one.
        in_answers=_pattern([*words, *folded, "</?think>"]),
        in_results=_pattern([*words, *folded, _MARKUP.pattern]),
    )


class SpecialTokenEscaper:
    """Escapes one prompt's special tokens, media placeholders and thinking switches.

    `media` is the kinds that the prompt holds: with none of its kind, a placeholder captures
    nothing. With `obey_switch`, a switch that the user wrote as a word of its own is left to act.
    With `fold_answers`, assistant turns and tool results will be sent inside a user message, where
    the template would act on their switches too.
    """

    def __init__(
        self,
        family: Family,
        media: Collection[str],
        *,
        obey_switch: bool,
        fold_answers: bool = False,
    ) -> None:
        self._words = _words_for(family, tuple(media), fold_answers)
        self._has_switch = bool(family.switch_word)
        self._folds_switch = self._has_switch and fold_answers
        self._switch = family.switch_word if obey_switch else None
        self._escaped: dict[EscapedWord, None] = {}  # an ordered set

    def content(self, message: Message, *, is_prefill: bool = False) -> Message:
        """Escape a message's text. A prefill's think tags are its own, and stay."""
        content = message.content
        parts = [part for part in content if isinstance(part, Text)]
        given = [part.text for part in parts]
        if not any(map(_may_hold_words, given)):
            return message
        if message.role in ("user", "system"):
            texts = self._escape_prompt(parts)
        else:
            pattern = self._words.in_results if message.role == "tool" else self._words.in_answers
            pattern = self._words.in_prefill if is_prefill else pattern
            texts = _spread_spaces(given, self._find(pattern, "".join(given)))
        if texts == given:
            return message
        escaped = iter(texts)
        return message.with_content(
            structs.replace(part, text=next(escaped)) if isinstance(part, Text) else part
            for part in content
        )

    def written(self, text: str) -> str:
        """Escape the model's own half-written reply. The spaces that it copied stay as they are."""
        offsets = []
        for word in find_words(self._words.in_prefill, text):
            offsets += self._record(word[0], word.start(), switches_act=self._folds_switch)
        return _with_spaces(text, offsets)

    def fields(self, message: Json) -> Json:
        """Escape all of a template's message but its content: its name, reasoning and calls."""
        escaped = dict(message)
        for key, value in message.items():
            if key != "content":
                pattern = self._words.in_results if key == "tool_calls" else self._words.in_answers
                escaped[key] = self._escape_value(pattern, value, key)
        return escaped

    def tools(self, tools: list[Json]) -> Any:
        """Escape every string in the tool definitions."""
        # One search of the JSON is far quicker than a walk, and nearly always finds nothing.
        text = msgspec.json.encode(tools).decode()
        risky = any(find_words(self._words.in_tools, text)) or may_hold_spaces(text)
        return self._escape_value(self._words.in_tools, tools) if risky else tools

    @property
    def escapes(self) -> Escapes:
        return frozenset(self._escaped)

    @property
    def notes(self) -> list[str]:
        words = ", ".join(dict.fromkeys(escaped.word for escaped in self._escaped))[:200]
        return [f"A zero-width space was put into {words}, to keep it as text."] * bool(words)

    def _escape_value(self, pattern: re.Pattern[str], value: Any, key: str = "") -> Any:
        """Escape every string in a value: templates print tools, arguments and names verbatim."""
        if isinstance(value, dict):
            return {
                self._escape_value(pattern, k): self._escape_value(pattern, v, k)
                for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._escape_value(pattern, each) for each in value]
        if not (isinstance(value, str) and _may_hold_words(value)):
            return value
        if key == "arguments" and "\\" in value:  # an escape can hide a word from the pattern
            return self._escape_arguments(pattern, value)
        return _with_spaces(value, self._find(pattern, value))

    def _escape_arguments(self, pattern: re.Pattern[str], text: str) -> str:
        try:
            parsed = json.loads(text)
            safe = self._escape_value(pattern, parsed)
            return text if safe == parsed else json.dumps(safe)
        except (ValueError, RecursionError):
            return _with_spaces(text, self._find(pattern, text))

    def _escape_prompt(self, parts: list[Text]) -> list[str]:
        """Escape user or system text as the model will read it.

        The template joins the parts with no gap and deletes the switches. Either can form a word.
        """
        split, switches = zip(*map(self._split_at_switches, parts), strict=True)
        kept = list(chain.from_iterable(split))
        joined, at = "".join(kept), 0
        offsets = self._find(self._words.in_prompts, joined)
        for part, pieces in zip(parts, split, strict=True):
            for piece in pieces[:-1]:
                at += len(piece)
                offsets += self._find_around_switch(joined, at)
            start, at = at, at + len(pieces[-1])
            for tag in _MARKUP.finditer(joined, start, at) if part.quoted else ():
                offsets += self._record(tag[0], tag.start(), switches_act=self._has_switch)
        escaped = iter(_spread_spaces(kept, offsets))
        return [
            "".join(map(str.__add__, islice(escaped, len(found) + 1), [*found, ""]))
            for found in switches
        ]

    def _split_at_switches(self, part: Text) -> tuple[Sequence[str], Sequence[str]]:
        """Return the text around the switches that are to act, and those switches."""
        if self._switch is None or part.quoted or "/" not in part.text:
            return (part.text,), ()
        pieces, switches, at = [], [], 0
        for switch in find_words(self._switch, part.text):
            pieces.append(part.text[at : switch.start()])
            switches.append(switch[0])
            at = switch.end()
        return [*pieces, part.text[at:]], switches

    def _find(self, pattern: re.Pattern[str], text: str) -> list[int]:
        """Return the offsets at which to insert a space, and record the words."""
        offsets = []
        for word in find_words(pattern, text):
            offsets += self._record(word[0], word.start(), switches_act=self._folds_switch)
        for offset, (bare, spaces) in spaced_words(text) if may_hold_spaces(text) else ():
            if spaces < MAX_SPACES and self._is_escaped_anywhere(bare):
                self._escaped[EscapedWord(bare, spaces + 1)] = None
                offsets.append(offset)
        return offsets

    def _find_around_switch(self, text: str, at: int) -> list[int]:
        """Return the offsets for a word whose halves stood on both sides of a switch at `at`."""
        for word in _AROUND_A_SWITCH:
            if (start := text.find(word, max(0, at - len(word) + 1), at + len(word) - 1)) >= 0:
                return self._record(word, start, switches_act=True)
        return []

    def _record(self, word: str, start: int, *, switches_act: bool) -> list[int]:
        """Record a word as escaped, and return the offsets of its spaces."""
        self._escaped[EscapedWord(word, 1)] = None
        if word != THINK_CLOSE or not switches_act:
            return [start + 1]
        # Once it is no closing tag, the template finds a switch in it.
        return [start + 1, *self._record(word[1:-1], start + 1, switches_act=False)]

    def _is_escaped_anywhere(self, word: str) -> bool:
        if self._has_switch and word in _AROUND_A_SWITCH:
            return True
        return bool(self._words.in_prompts.fullmatch(word) or _MARKUP.fullmatch(word))


def _may_hold_words(text: str) -> bool:
    """Return False if no word can start in the text, even as a JSON escape. Most text has none."""
    return "<" in text or "/" in text or "\\" in text


def _pattern(words: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(words) or r"\A(?!)")


def _spread_spaces(texts: list[str], offsets: Iterable[int]) -> list[str]:
    """Insert spaces into texts, at offsets into their concatenation."""
    if not (ordered := sorted(set(offsets))):
        return texts
    starts = list(accumulate(map(len, texts), initial=0))
    cuts = [bisect_left(ordered, start + 1) for start in starts]
    return [
        _with_spaces(text, [offset - starts[n] for offset in ordered[cuts[n] : cuts[n + 1]]])
        for n, text in enumerate(texts)
    ]


def _with_spaces(text: str, offsets: list[int]) -> str:
    if not offsets:
        return text
    cuts = sorted(offsets)
    return ZERO_WIDTH_SPACE.join(text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
