"""Read long texts part by part with the question, and merge the findings until they fit."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gateway.core.context import RequestContext
from gateway.core.errors import (
    CallLimitError,
    ContextError,
    GatewayError,
    MediaLimitError,
)
from gateway.core.media import StoredFile
from gateway.families.tokens import estimate_text_tokens
from gateway.flows.reading.calls import ReadingCalls, ReadingReply, failure, listed
from gateway.flows.reading.excerpts import (
    PASSAGES_A_PART,
    Block,
    Excerpt,
    Location,
    blocks_of,
    lay_out_excerpt,
    location_of,
    noun_for,
    pack,
    pictures_in,
    smaller,
    spans_of,
)
from gateway.flows.reading.findings import (
    Merge,
    PartFinding,
    findings_of,
    findings_text,
    merge_prompt,
    part_prompt,
    plan_merges,
    subject_of,
    tokens_of,
)
from gateway.flows.reading.selection import share_room, with_text, word_tokens
from gateway.flows.reading.sizes import PartSize
from gateway.media.files import hash_file
from gateway.media.service import MediaService
from gateway.media.types import AnalysedMedia, Passage
from gateway.planning.document import quoted_name

MAX_ROUNDS = 8
RESPLIT_RATIO = 1.5  # passages this much longer than estimated would leave parts half empty
ROUND_FACTOR = 0.8  # a round that should have been the last aims this much lower the next time


@dataclass
class TextReading:
    """What has been found in one item. It refers to no file, so it can outlive its request."""

    noun: str
    findings: list[PartFinding] = field(default_factory=list)
    parts: int = 0
    rounds: int = 0
    gaps: list[str] = field(default_factory=list)  # the locations that could not be read
    why: str = ""  # for the first of them
    cut_off: list[str] = field(default_factory=list)  # the locations of findings that were
    pictures_left_out: int = 0


class TextReader:
    """Reads texts for one question. Cancelling a caller stops every call."""

    def __init__(
        self,
        calls: ReadingCalls,
        size: PartSize,
        media: MediaService,
        context: RequestContext,
    ) -> None:
        self._calls = calls
        self._size = size
        self._media = media
        self._context = context

    async def read(self, items: Sequence[AnalysedMedia], spare_calls: int) -> list[TextReading]:
        """Read every part of the items. Their pictures may add up to `spare_calls` parts."""
        size = self._size
        files, blocks = zip(*[await self._blocks(item) for item in items], strict=True)
        excerpts = [pack(own, size.tokens, size.images) for own in blocks]
        plain = [pack(own, size.tokens, 0) for own in blocks]
        if sum(map(len, excerpts)) - sum(map(len, plain)) > spare_calls:
            excerpts = plain
        readings = [
            TextReading(
                noun_for(item),
                parts=len(parts),
                pictures_left_out=pictures_in(item) - _pictures(parts),
            )
            for item, parts in zip(items, excerpts, strict=True)
        ]
        jobs = [(at, excerpt) for at, own in enumerate(excerpts) for excerpt in own]

        async def read(job: tuple[int, Excerpt], retry: bool) -> list[PartFinding]:
            at, excerpt = job
            return await self._read_excerpt(items[at], files[at], excerpt, readings[at], retry)

        def name(job: tuple[int, Excerpt]) -> tuple[str, str]:
            return items[job[0]].part.param, str(location_of(job[1]))

        results = await self._calls.each("parts", jobs, read, name, size.backends)
        for (at, excerpt), result in zip(jobs, results, strict=True):
            if isinstance(result, GatewayError):
                readings[at].gaps.append(str(location_of(excerpt)))
                readings[at].why = readings[at].why or result.message[:300]
            else:
                readings[at].findings += result
        return readings

    async def fit(
        self, items: Sequence[AnalysedMedia], readings: Sequence[TextReading], room: int
    ) -> list[AnalysedMedia]:
        """Return the items with their findings in place of their text, in `room` tokens in all."""
        await self._merge_all([item.part.param for item in items], readings, room)
        return [
            _with_findings(item, reading, _notes(subject_of(item), reading, self._size))
            for item, reading in zip(items, readings, strict=True)
        ]

    async def fit_together(
        self, items: Sequence[AnalysedMedia], readings: Sequence[TextReading], room: int
    ) -> list[AnalysedMedia]:
        """Return the items with no text, but for the last, which has the findings of them all."""
        pooled = TextReading(f"set of {len(items)} files")
        for number, (item, reading) in enumerate(zip(items, readings, strict=True), 1):
            file = f"file{quoted_name(item.part) or f' {number}'}"
            pooled.findings += [
                finding._replace(location=finding.location.in_file(file))
                for finding in reading.findings
            ]
            pooled.gaps += [f"{file}, {gap}" for gap in reading.gaps]
            pooled.cut_off += [f"{file}, {location}" for location in reading.cut_off]
            pooled.parts += reading.parts
            pooled.pictures_left_out += reading.pictures_left_out
            pooled.why = pooled.why or reading.why
        *others, last = items
        await self._merge_all([last.part.param], [pooled], room)
        subject = f"the text of this and {len(others)} other files"
        found = _with_findings(last, pooled, _notes(subject, pooled, self._size))
        return [*(with_text(item, "", 0) for item in others), found]

    async def _blocks(self, item: AnalysedMedia) -> tuple[StoredFile, list[Block]]:
        workspace = self._context.workspace
        if item.transcript:
            # Its times are by line, and only a line feed starts one.
            path, data = workspace.new_path(), item.transcript.text.replace("\r", " ").encode()
            length = await asyncio.to_thread(path.write_bytes, data)
            file, spans = await asyncio.to_thread(hash_file, path), [(0, length)]
        else:
            file, spans = spans_of(item)

        async def split(ratio: float) -> list[list[Passage]]:
            tokens = max(16, self._size.tokens / ratio / PASSAGES_A_PART)
            # In powers of two, so that a question of another length finds them in the cache.
            return await self._media.passages(file, spans, 1 << round(math.log2(tokens)), workspace)

        passages = await split(1)
        # A passage's tokens are estimated, and the item's may have been counted.
        ratio = max(1, word_tokens(item) / max(1, sum(p.tokens for own in passages for p in own)))
        if ratio > RESPLIT_RATIO:
            passages = await split(ratio)
        return file, blocks_of(item, passages, self._size, ratio)

    async def _read_excerpt(
        self,
        item: AnalysedMedia,
        file: StoredFile,
        excerpt: Excerpt,
        reading: TextReading,
        retry: bool,
    ) -> list[PartFinding]:
        """Return an excerpt's findings. One that proves too long is read in halves."""
        size = self._size
        shown = AnalysedMedia(item.part, lay_out_excerpt(item, file, excerpt))
        prompt = part_prompt(size.question, size.finding_tokens)
        try:
            reply = await self._calls.ask(
                [shown, *size.companions], prompt, size.finding_tokens, size.backends, retry=retry
            )
        except (ContextError, MediaLimitError) as error:
            if isinstance(error, CallLimitError) or not (pieces := smaller(excerpt)):
                raise
        else:
            return _findings(location_of(excerpt), reply, reading)
        reading.pictures_left_out += _pictures([excerpt]) - _pictures(pieces)
        return [
            finding
            for piece in pieces
            for finding in await self._read_excerpt(item, file, piece, reading, retry)
        ]

    async def _merge_all(
        self, params: Sequence[str], readings: Sequence[TextReading], room: int
    ) -> None:
        """Merge each reading's findings in rounds, until together they are within `room`.

        What is still over after the last round takes from the answer's reserve.
        """
        needs = [tokens_of(reading.findings) for reading in readings]
        shares = share_room(max(0, room - sum(map(_heading_tokens, readings))), needs)
        targets = list(shares)

        async def merge(job: tuple[int, Merge], retry: bool) -> list[PartFinding]:
            return await self._merge(readings[job[0]], job[1], retry)

        def name(job: tuple[int, Merge]) -> tuple[str, str]:
            return params[job[0]], f"the findings of {job[1].location}"

        for _ in range(MAX_ROUNDS):
            over = [at for at, each in enumerate(readings) if tokens_of(each.findings) > shares[at]]
            jobs = [
                (at, each)
                for at in over
                for each in plan_merges(readings[at].findings, targets[at], self._size)
            ]
            if not jobs:
                return
            results = await self._calls.each("merges", jobs, merge, name, self._size.backends)
            merged: dict[int, list[PartFinding]] = {at: [] for at in over}
            for job, result in zip(jobs, results, strict=True):
                if isinstance(result, GatewayError):
                    raise failure(result, [name(job)])
                merged[job[0]] += result
            for at, findings in merged.items():
                reading = readings[at]
                if 2 * tokens_of(findings) > tokens_of(reading.findings):
                    targets[at] = int(ROUND_FACTOR * targets[at])
                reading.rounds += findings != reading.findings
                reading.findings = findings

    async def _merge(self, reading: TextReading, merge: Merge, retry: bool) -> list[PartFinding]:
        """Return a group's findings as one. A group that proves too long is merged in halves."""
        if not merge.is_needed:
            return list(merge.findings)
        size, middle = self._size, len(merge.findings) // 2
        prompt = merge_prompt(reading.noun, merge, size.question)
        try:
            reply = await self._calls.ask(
                size.companions, prompt, merge.max_tokens, size.backends, retry=retry
            )
        except ContextError:
            if not middle:
                raise
        else:
            return _findings(merge.location, reply, reading)
        return [
            finding
            for half in (merge.findings[:middle], merge.findings[middle:])
            for finding in await self._merge(reading, Merge(half, merge.max_tokens), retry)
        ]


def _findings(location: Location, reply: ReadingReply, reading: TextReading) -> list[PartFinding]:
    if reply.cut_off:
        reading.cut_off.append(str(location))
    return findings_of(location, reply.text, reply.tokens)


def _pictures(excerpts: Sequence[Excerpt]) -> int:
    return sum(len(block.images) for excerpt in excerpts for block in excerpt)


def _heading_tokens(reading: TextReading) -> int:
    return estimate_text_tokens(findings_text(reading.noun, [], listed(reading.gaps)))


def _with_findings(item: AnalysedMedia, reading: TextReading, notes: list[str]) -> AnalysedMedia:
    text = findings_text(reading.noun, reading.findings, listed(reading.gaps))
    tokens = _heading_tokens(reading) + tokens_of(reading.findings)
    return replace(with_text(item, text, tokens), notes=(*item.notes, *notes))


def _notes(subject: str, reading: TextReading, size: PartSize) -> list[str]:
    parts, rounds = reading.parts, reading.rounds
    merged = f" They were merged in {rounds} round{'s' * (rounds > 1)}." * bool(rounds)
    notes = [
        f"{subject} is too long for any backend's context, so it was read in {parts} "
        f"part{'s' * (parts > 1)}, each with the question. The answer is from the findings.{merged}"
    ]
    if reading.gaps:
        gaps = "; ".join(reading.gaps)
        notes.append(f"{gaps} could not be read, even when tried again. {reading.why}")
    if reading.cut_off:
        notes.append(
            f"the findings of {listed(reading.cut_off)} were cut off at their token limit."
        )
    if count := reading.pictures_left_out:
        notes.append(
            f"{count} of its pictures, or pages with pictures, were not shown: their part had no "
            "image slot left, or they are tiny. All their text was read."
        )
    if size.question.shortened:
        notes.append("its parts had only the start and end of the question. The answer had all.")
    return notes
