"""Multiple-choice questions, their scoring, and whether their evidence was shown. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

LETTERS = "ABCD"
Kind = Literal["brief event", "whole video", "named time"]
Span = tuple[float, float]  # its start and end, in seconds
_REPLY = re.compile(
    rf"(?:(?i:(?:the )?answer(?: is)?):? )?\(?(?P<letter>[{LETTERS}])(?:[.):]+ ?(?P<option>.*))?"
)


@dataclass(frozen=True)
class Question:
    kind: Kind
    text: str
    right: str
    wrong: tuple[str, str, str]
    evidence: tuple[Span, ...]  # a frame from each is needed to know the answer
    position: int = 0  # of the right option

    @property
    def options(self) -> dict[str, str]:
        ordered = [*self.wrong[: self.position], self.right, *self.wrong[self.position :]]
        return dict(zip(LETTERS, ordered, strict=True))

    @property
    def letter(self) -> str:
        return LETTERS[self.position]

    @property
    def prompt(self) -> str:
        options = [f"{letter}. {option}" for letter, option in self.options.items()]
        return "\n".join([self.text, *options, "Answer with the letter."])

    def chosen(self, reply: str) -> str | None:
        """Return the letter of a reply that is one letter, one option, or a letter and its option.

        Any other reply gives None and counts as wrong, even if it holds the right answer.
        """
        reply = " ".join(reply.replace("*", "").split()).removesuffix(".")
        letters = {option.casefold(): letter for letter, option in self.options.items()}
        if not (match := _REPLY.fullmatch(reply)):
            return letters.get(reply.casefold())
        agrees = not match["option"] or letters.get(match["option"].casefold()) == match["letter"]
        return match["letter"] if agrees else None

    def has_evidence(self, frames_s: Sequence[float], examined: Sequence[Span] = ()) -> bool:
        """Return whether each span of evidence has a frame, or overlaps an examined span."""
        return all(
            any(start_s <= time_s < end_s for time_s in frames_s)
            or any(first_s < end_s and start_s < last_s for first_s, last_s in examined)
            for start_s, end_s in self.evidence
        )
