"""What the converters of all formats share: their result, and how they write common things."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from gateway.media.document.embedded import PLACEHOLDER, Placeholders

CHARTS_AS_TEXT = "its charts and diagrams were sent as their data and words, not as images."
EMPTY_SLIDE = "[This slide is empty]"
HIDDEN_TEXT = "it has hidden text, which was sent like the rest."
HIDDEN_SLIDE = "[This slide is hidden]"
SPEAKER_NOTES = "[Speaker notes]"
TRACKED_CHANGES = (
    "it has tracked changes, and was read as if they were accepted: deleted text was left out."
)
QUOTED_CHARS = 200  # of the text that a comment is on
_REPEATED_CHARS = 100
_PAGE_NUMBER = re.compile(r"(?:page)? ?(?!0\d)\d{0,3} ?(?:(?:of|/) ?\d{0,3})?", re.IGNORECASE)


class Conversion(Placeholders):
    """Collects one document's objects and notes while it is converted."""

    def __init__(self, max_text_bytes: int) -> None:
        super().__init__()
        self.max_text_bytes = max_text_bytes
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class PageText(NamedTuple):
    text: str
    title: str = ""


class Converted(NamedTuple):
    """A document's pages. They must be asked for in rising order."""

    unit: Literal["slide", "sheet", "chapter", "section"]
    total: int
    page: Callable[[int], PageText]  # by its index, from 0


def one_section(text: str) -> Converted:
    return Converted("section", 1, lambda _: PageText(text))


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text)


def pipe_table(rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with one row a line. The first is its header."""
    lines: list[str] = []
    for row in rows:
        lines.append(f"| {' | '.join(map(_cell, row))} |")
        if len(lines) == 1:
            lines.append("|---" * len(row) + "|")
    return "\n".join(lines)


def _cell(text: str) -> str:
    text = text.replace("|", "\\|")
    if text.isprintable():
        return text
    return "<br>".join(line.strip() for line in text.splitlines() if line.strip())


def below_merged(text: str) -> str:
    """Return what goes in each further row of a merged cell.

    A label is repeated, so that a row can be read alone. A number would be counted twice.
    """
    is_label = len(text) <= _REPEATED_CHARS and any(map(str.isalpha, text[:1]))
    return text if is_label and not PLACEHOLDER.search(text) else ""


def link(text: str, url: str) -> str:
    if not url or url.removeprefix("mailto:").rstrip("/") == text.strip().rstrip("/"):
        return text
    return f"[{text}]({url})" if text.strip() else text + url


def comment(author: str, text: str, on: str = "", *, reply: bool = False) -> str:
    """Return a comment as one line. `on` says what it is about."""
    by, about = f" by {author.strip()}" * bool(author.strip()), f" on {on}" * bool(on)
    return f"[{'Reply' if reply else 'Comment'}{by}{about}: {' '.join(text.split())}]"


def quote(text: str) -> str:
    """Return the start of a text in quotes, or "" if it has no words."""
    words = " ".join(PLACEHOLDER.sub(" ", text[: 2 * QUOTED_CHARS]).split())
    words = words if len(words) <= QUOTED_CHARS else f"{words[:QUOTED_CHARS]}…"
    return json.dumps(words, ensure_ascii=False) if words else ""


def is_page_number(margin: str) -> bool:
    """Return True for a header or footer that is empty, or only numbers the pages."""
    return bool(_PAGE_NUMBER.fullmatch(" ".join(margin.split())))
