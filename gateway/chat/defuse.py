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

from gateway.chat.request import QUOTED, Json
from gateway.chat.thinking import texts_of
from gateway.models.base import Family

SPACE = "\u200b"
# In a tool's result or a file, these could close the result or pose as the model's own words.
_MARKUP = r"</?(?:think|tool_call|tool_response)>"
# Omni's template finds these anywhere, except in a closing think tag.
_ANY_SWITCH = r"/(?:no_think|think(?!(?<=</think)>))"


class Defuser:
    def __init__(self, family: Family, media: Collection[str], *, obey_switch: bool) -> None:
        """`media` is the kinds that the prompt holds. With none, a placeholder captures nothing."""
        words = [*family.control, *(word for kind in media for word in family.placeholders(kind))]
        self._anywhere = _pattern(words)
        self._in_results = _pattern([*words, _MARKUP] if family.control else words)
        switch = [_ANY_SWITCH] if family.switch_word else []
        self._in_prompts = _pattern(words + switch)
        self._meant = family.switch_word if obey_switch else None
        self._words: dict[str, None] = {}  # those that were defused

    def message(self, message: Json) -> Json:
        defused = {k: v if k == "content" else self._value(v, k) for k, v in message.items()}
        content, role = message["content"], message["role"]
        if isinstance(content, str):
            return defused | {"content": self._texts([content], [False], role)[0]}
        texts = self._texts(texts_of(message), [QUOTED in part for part in content], role)
        parts = [
            {k: text if k == "text" else v for k, v in part.items() if k != QUOTED}
            for part, text in zip(content, texts, strict=True)
        ]
        return defused | {"content": parts}

    def tools(self, tools: list[Json]) -> Any:
        # One search of the whole is far quicker than a walk, and nearly always finds nothing.
        risky = self._anywhere.search(msgspec.json.encode(tools).decode())
        return self._value(tools) if risky else tools

    def _value(self, value: Any, key: str = "") -> Any:
        """Every string in it: templates print tools, arguments and names without escaping them."""
        if isinstance(value, dict):
            return {self._value(k): self._value(v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self._value(each) for each in value]
        if not isinstance(value, str):
            return value
        if key == "arguments" and "\\" in value:  # an escape can hide a word from the pattern
            return self._arguments(value)
        return _with_spaces(value, self._places(self._anywhere, value))

    def note(self) -> list[str]:
        words = ", ".join(self._words)[:200]
        return [f"A zero-width space was put into {words}, to keep it as text."] * bool(words)

    def _arguments(self, text: str) -> str:
        try:
            parsed = json.loads(text)
            safe = self._value(parsed)
            return text if safe == parsed else json.dumps(safe)
        except (ValueError, RecursionError):
            return _with_spaces(text, self._places(self._anywhere, text))

    def _texts(self, texts: list[str], quoted: list[bool], role: str) -> list[str]:
        """Judged together, because the template joins parts with nothing between them."""
        if any(quoted):
            texts = [
                _with_spaces(text, self._places(self._in_results, text)) if is_file else text
                for text, is_file in zip(texts, quoted, strict=True)
            ]
        joined, starts = "".join(texts), list(accumulate(map(len, texts), initial=0))
        if role in ("user", "system"):
            meant = {
                start + word.start(): start + word.end()
                for start, text, is_file in zip(starts, texts, quoted, strict=False)
                if self._meant and not is_file
                for word in self._meant.finditer(text)
            }
            places = self._places(self._in_prompts, joined, meant)
            # The template deletes a switch, which must not let its neighbours form a word.
            places += [end for at, end in meant.items() if _is_wedged(joined, at, end)]
            places.sort()
        else:
            places = self._places(self._in_results if role == "tool" else self._anywhere, joined)
        cuts = [bisect_left(places, start + 1) for start in starts]
        return [
            _with_spaces(text, [place - starts[n] for place in places[cuts[n] : cuts[n + 1]]])
            for n, text in enumerate(texts)
        ]

    def _places(self, pattern: re.Pattern[str], text: str, skip: Collection[int] = ()) -> list[int]:
        found = [word for word in pattern.finditer(text) if word.start() not in skip]
        self._words.update((word[0], None) for word in found)
        return [word.start() + 1 for word in found]


def _pattern(words: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(words) or r"\A(?!)")


def _is_wedged(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 1) : start], text[end : end + 1]
    return bool(before.strip() and after.strip())


def _with_spaces(text: str, places: list[int]) -> str:
    return SPACE.join(text[a:b] for a, b in zip([0, *places], [*places, None], strict=True))
