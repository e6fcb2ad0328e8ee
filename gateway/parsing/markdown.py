"""Tell Markdown code from prose in streamed text."""

import re

_FENCE = re.compile(r"`{3,}|~{3,}")
_LINE_START = 32  # characters, which is more than any fence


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
