"""Write the prompts that read and merge, and the findings that the answer is made from. No I/O.

The gateway labels each finding with its location, so times and page numbers never rest on the
model alone. The prompts are short and plain, since small models must follow them too.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.families.tokens import estimate_text_tokens
from gateway.flows.question import Question
from gateway.flows.reading.excerpts import Location
from gateway.flows.reading.sizes import PartSize
from gateway.media.types import AnalysedMedia, TextInfo

NOTHING = "Nothing relevant."
LEAST_MERGED_TOKENS = 32
_LABEL_TOKENS = 24
_TOKENS_A_WORD = 2  # more than prose has, so that notes end before they are cut off


class PartFinding(NamedTuple):
    """What the model said of a stretch of an item."""

    location: Location
    text: str
    text_tokens: int

    @property
    def tokens(self) -> int:
        return self.text_tokens + estimate_text_tokens(f"[{self.location}]\n\n")

    @property
    def entry(self) -> str:
        return f"[{self.location}]\n{self.text}\n"


class Merge(NamedTuple):
    """Neighbouring findings that become one, of at most `max_tokens`."""

    findings: Sequence[PartFinding]
    max_tokens: int

    @property
    def location(self) -> Location:
        return Location(self.findings[0].location.first, self.findings[-1].location.last)

    @property
    def is_needed(self) -> bool:
        return tokens_of(self.findings) > self.max_tokens + _LABEL_TOKENS


def part_prompt(question: Question, max_tokens: int) -> str:
    return (
        f"{question.prompt}The rest is read separately, so do not answer yet. Write notes on all "
        f"in this part that helps to answer, in under {max_tokens // _TOKENS_A_WORD} words. Keep "
        "names, numbers and quotations exact, each with its page or time if it has one. If nothing "
        f"in this part helps, write only: {NOTHING}"
    )


def merge_prompt(noun: str, merge: Merge, question: Question) -> str:
    return (
        f"[Notes on the {noun}]\n{''.join(finding.entry for finding in merge.findings)}"
        f"[End of notes]\n{question.prompt}Do not answer yet. Merge these notes into under "
        f"{merge.max_tokens // _TOKENS_A_WORD} words. Keep all that helps to answer, with exact "
        "names and numbers, each with its file, page, line or time."
    )


def findings_of(location: Location, text: str, tokens: int) -> list[PartFinding]:
    """Return a reply of `tokens` as a finding, or none if it says that the part has nothing."""
    if text.strip(" \n.*\"'").casefold() == NOTHING.strip(".").casefold():
        return []
    return [PartFinding(location, text, tokens)]


def tokens_of(findings: Sequence[PartFinding]) -> int:
    return sum(finding.tokens for finding in findings)


def plan_merges(findings: Sequence[PartFinding], room: int, size: PartSize) -> list[Merge]:
    """Group the findings for one round of merges towards `room` tokens.

    There are as many groups as the room can hold replies, so that no more is lost than must be.
    """
    replies = max(1, room // (size.finding_tokens + _LABEL_TOKENS))
    even = tokens_of(findings) / replies
    groups: list[list[PartFinding]] = []
    held = total = 0
    for finding in findings:
        if held + finding.tokens > size.tokens or total >= even * len(groups):
            groups.append([])
            held = 0
        groups[-1].append(finding)
        held, total = held + finding.tokens, total + finding.tokens
    share = room // len(groups) - _LABEL_TOKENS
    # A share that is too small would lose more than another round does.
    is_last_round = len(groups) == 1 or share >= size.finding_tokens // 2
    most = min(share, size.finding_tokens) if is_last_round else size.finding_tokens
    return [Merge(group, max(LEAST_MERGED_TOKENS, most)) for group in groups]


def subject_of(item: AnalysedMedia) -> str:
    """Return what a note calls the text that is read."""
    if isinstance(item.info, TextInfo) and item.info.readable:
        return "the page's readable text, without its markup,"
    return "the transcript" if item.transcript else "its text"


def findings_text(noun: str, findings: Sequence[PartFinding], gaps: str) -> str:
    """Return what the answering model reads in an item's place. `gaps` names the unread parts."""
    entries = "".join(finding.entry for finding in findings) or f"{NOTHING}\n"
    unread = f"[These parts could not be read: {gaps}]\n" if gaps else ""
    return (
        f"[The {noun} is too long to show. It was read in parts, and these are the notes on all "
        f"that bears on the question]\n{entries}{unread}[End of notes]\n"
    )
