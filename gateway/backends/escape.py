"""Keep text from being read as a command by the tokenizer, the template or vLLM.

A zero-width space goes after the first character of the word. Nothing is ever deleted, and a word
is touched only where it could act: a model that edits a web page copies what it is shown.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import structs

from gateway.core.request import Json, Message, Text
from gateway.families.base import Family
from gateway.parsing.unescape import Escapes

ZERO_WIDTH_SPACE = "\u200b"
# In a tool's result or a file, these could close the result or pose as the model's own words.
_MARKUP = r"</?(?:think|tool_call|tool_response)>"
# Omni's template finds these anywhere, except in a closing think tag.
_ANY_SWITCH = r"/(?:no_think|think(?!(?<=</think)>))"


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
        words = [*family.control, *(word for kind in media for word in family.placeholders(kind))]
        markup = [_MARKUP] if family.control else []
        switch = [_ANY_SWITCH] if family.switch_word else []
        folded = switch if fold_answers else []
        self._in_tools = _pattern(words)
        self._in_answers = _pattern(words + folded)
        self._in_results = _pattern(words + markup + folded)
        self._in_files = _pattern(words + markup)
        self._in_prompts = _pattern(words + switch)
        self._switch = family.switch_word if obey_switch else None
        self._escaped: dict[str, None] = {}  # an ordered set of words

    def content(self, message: Message) -> Message:
        """Escape a message's text."""
        content = message.content
        parts = [part for part in content if isinstance(part, Text)]
        given = [part.text for part in parts]
        texts = self._escape_texts(given, [part.quoted for part in parts], message.role)
        if texts == given:
            return message
        escaped = iter(texts)
        return message.with_content(
            structs.replace(part, text=next(escaped)) if isinstance(part, Text) else part
            for part in content
        )

    def fields(self, message: Json) -> Json:
        """Escape all of a template's message but its content: its name, reasoning and calls."""
        return {
            key: value if key == "content" else self._escape_value(self._in_answers, value, key)
            for key, value in message.items()
        }

    def tools(self, tools: list[Json]) -> Any:
        """Escape every string in the tool definitions."""
        # One search of the JSON is far quicker than a walk, and nearly always finds nothing.
        risky = self._in_tools.search(msgspec.json.encode(tools).decode())
        return self._escape_value(self._in_tools, tools) if risky else tools

    def _escape_value(self, pattern: re.Pattern[str], value: Any, key: str = "") -> Any:
        """Escape every string in a value: templates print tools, arguments and names verbatim."""
        if isinstance(value, dict):
            return {
                self._escape_value(pattern, k): self._escape_value(pattern, v, k)
                for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._escape_value(pattern, each) for each in value]
        if not isinstance(value, str):
            return value
        if key == "arguments" and "\\" in value:  # an escape can hide a word from the pattern
            return self._escape_arguments(pattern, value)
        return _with_spaces(value, self._find(pattern, value))

    @property
    def escapes(self) -> Escapes:
        return frozenset(self._escaped)

    @property
    def notes(self) -> list[str]:
        words = ", ".join(self._escaped)[:200]
        return [f"A zero-width space was put into {words}, to keep it as text."] * bool(words)

    def _escape_arguments(self, pattern: re.Pattern[str], text: str) -> str:
        try:
            parsed = json.loads(text)
            safe = self._escape_value(pattern, parsed)
            return text if safe == parsed else json.dumps(safe)
        except (ValueError, RecursionError):
            return _with_spaces(text, self._find(pattern, text))

    def _escape_texts(self, texts: list[str], quoted: list[bool], role: str) -> list[str]:
        """Escape a message's parts as one text, since the template joins them with no gap."""
        if any(quoted):
            texts = [
                _with_spaces(text, self._find(self._in_files, text)) if is_file else text
                for text, is_file in zip(texts, quoted, strict=True)
            ]
        joined, starts = "".join(texts), list(accumulate(map(len, texts), initial=0))
        if role in ("user", "system"):
            switches = {
                start + word.start(): start + word.end()
                for start, text, is_file in zip(starts, texts, quoted, strict=False)
                if self._switch and not is_file
                for word in self._switch.finditer(text)
            }
            offsets = self._find(self._in_prompts, joined, switches)
            # The template deletes a switch, which must not let its neighbours form a word.
            offsets += [
                end for at, end in switches.items() if _has_text_on_both_sides(joined, at, end)
            ]
            offsets.sort()
        else:
            offsets = self._find(self._in_results if role == "tool" else self._in_answers, joined)
        cuts = [bisect_left(offsets, start + 1) for start in starts]
        return [
            _with_spaces(text, [offset - starts[n] for offset in offsets[cuts[n] : cuts[n + 1]]])
            for n, text in enumerate(texts)
        ]

    def _find(self, pattern: re.Pattern[str], text: str, skip: Collection[int] = ()) -> list[int]:
        """Return the offsets at which to insert a space, and record the words for the note."""
        found = [word for word in pattern.finditer(text) if word.start() not in skip]
        self._escaped.update((word[0], None) for word in found)
        return [word.start() + 1 for word in found]


def _pattern(words: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(words) or r"\A(?!)")


def _has_text_on_both_sides(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 1) : start], text[end : end + 1]
    return bool(before.strip() and after.strip())


def _with_spaces(text: str, offsets: list[int]) -> str:
    return ZERO_WIDTH_SPACE.join(
        text[a:b] for a, b in zip([0, *offsets], [*offsets, None], strict=True)
    )
