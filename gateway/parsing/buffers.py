"""Buffers that hold streamed text back until later text shows what it is.

What they release does not depend on chunking, and what they hold is bounded.
"""

from collections.abc import Sequence

from gateway.core.errors import BackendError

MAX_HELD_CHARS = 16 * 1024 * 1024
MAX_HELD_SPACE = 8


class BoundedBuffer:
    """Accumulates text in linear time, and raises `BackendError` past `MAX_HELD_CHARS`."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self.size = 0

    def add(self, text: str) -> None:
        self.size += len(text)
        if self.size > MAX_HELD_CHARS:
            raise BackendError(
                f"The model wrote over {MAX_HELD_CHARS} characters "
                "without ending a tool call or a thought."
            )
        if text:
            self._parts.append(text)

    def take(self) -> str:
        text = "".join(self._parts)
        self._parts, self.size = [], 0
        return text


class TrailingSpace:
    """Holds the last few spaces at the end of a text until something follows them."""

    def __init__(self) -> None:
        self._space = ""

    def feed(self, text: str) -> str:
        text = self._space + text
        end = max(len(text.rstrip()), len(text) - MAX_HELD_SPACE)
        self._space = text[end:]
        return text[:end]

    def take(self) -> str:
        space, self._space = self._space, ""
        return space


def partial_tag_start(text: str, tag: str) -> int:
    """Return the index of an incomplete tag at the end of `text`, or else the text's length."""
    at = text.rfind("<")
    return at if at >= 0 and tag.startswith(text[at:]) else len(text)


class StopFilter:
    """Cuts a stream at its first stop string, which `hit` then holds."""

    def __init__(self, stops: Sequence[str], *, keep_stop: bool = False) -> None:
        self._stops = stops
        self._keep_stop = keep_stop
        self._held = ""
        self.hit: str | None = None

    def feed(self, text: str) -> str:
        """Return the text that is safe to send: all but a suffix that could begin a stop string."""
        if self.hit is not None:
            return ""
        text, self._held = self._held + text, ""
        # The stop that is complete first wins, as it would a character at a time.
        found = [(at + len(s), at, s) for s in self._stops if (at := text.find(s)) >= 0]
        if found:
            end, start, self.hit = min(found)
            return text[: end if self._keep_stop else start]
        safe = min((_partial_stop_start(stop, text) for stop in self._stops), default=len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _partial_stop_start(stop: str, text: str) -> int:
    at = max(0, len(text) - len(stop) + 1)
    while (at := text.find(stop[0], at)) >= 0:
        if stop.startswith(text[at:]):
            return at
        at += 1
    return len(text)
