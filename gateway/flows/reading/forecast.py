"""Foresee a reading: its calls, and the answer's prompt. No I/O.

A plan shows this, and a reading that would pass the cap is refused by it before any call.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.core.errors import CallLimitError
from gateway.engine.interface import PreparedRequest
from gateway.flows.reading.findings import subject_of
from gateway.flows.reading.scans import with_guessed_pages
from gateway.flows.reading.selection import (
    LEAST_FINDINGS_TOKENS,
    Scope,
    attached_pages,
    count_pages,
    is_text,
    scanned_pages_of,
    select,
    share_room,
    text_tokens,
    with_items,
    with_text,
)
from gateway.flows.reading.sizes import part_size
from gateway.media.types import AnalysedMedia, DocumentInfo


class Forecast(NamedTuple):
    answer: PreparedRequest  # with a guess at all that the model has yet to write
    read: list[AnalysedMedia]
    calls: int
    scope: Scope


def forecast(prepared: PreparedRequest, max_calls: int) -> Forecast | None:
    """Return what would be read, or None if nothing. Raises if a new item needs too many calls.

    An answered turn's item that needs too many is left to be omitted, so the conversation goes on.
    So is a file inside a PDF.
    """
    latest, texts = prepared.items[-1].part.message, list(filter(is_text, prepared.items))
    scopes = [Scope.EARLIER] * any(i.part.old and i.part.message < latest for i in texts)
    scopes += [Scope.ATTACHED] * any(map(attached_pages, texts))
    for scope in (*scopes, Scope.LATEST):
        expected = _forecast(prepared, scope, max_calls)
        if expected and expected.calls <= max_calls:
            return expected
    if expected and (new := [item for item in expected.read if not item.part.old]):
        raise _limit_error(new, expected.calls, max_calls)
    return None


def _forecast(prepared: PreparedRequest, scope: Scope, max_calls: int) -> Forecast | None:
    read: list[AnalysedMedia] = []
    calls = 0
    while (selection := select(prepared, scope)) and selection.scans:
        read += [scan.item for scan in selection.scans]
        calls += count_pages(selection.scans)
        prepared = with_items(prepared, map(with_guessed_pages, selection.scans))
    if selection:
        size = part_size(prepared, selection, max_calls - calls)
        parts = list(map(size.parts_in, selection.items))
        needs = [LEAST_FINDINGS_TOKENS + count * size.finding_tokens for count in parts]
        shares = share_room(selection.room, needs)
        read += selection.items
        calls += size.calls_for(selection.items, selection)
        prepared = with_items(prepared, map(_with_guessed_findings, selection.items, parts, shares))
    return Forecast(prepared, read, calls, scope) if read else None


def _with_guessed_findings(item: AnalysedMedia, parts: int, tokens: int) -> AnalysedMedia:
    note = (
        f"{subject_of(item)} is too long for any backend's context, so it will be read in about "
        f"{parts} part{'s' * (parts > 1)}, each with the question. This plan is of the answer's "
        "call, with a guess at the tokens of the findings."
    )
    return replace(with_text(item, "", tokens), notes=(*item.notes, note))


def _limit_error(items: Sequence[AnalysedMedia], calls: int, max_calls: int) -> CallLimitError:
    largest = max(items, key=lambda item: (len(scanned_pages_of(item)), text_tokens(item)))
    advice = "Send a shorter file"
    if len(items) > max_calls // 2 > 0:
        advice = "Send fewer files"
    elif largest.transcript:
        advice = "Choose a clip with start_s and end_s"
    elif isinstance(largest.info, DocumentInfo) and largest.info.pages[1:]:
        count = math.floor(0.9 * len(largest.info.pages) * max_calls / calls)
        advice = f"Choose about {max(1, count)} of its pages with gateway.document.pages"
    param = largest.part.param
    return CallLimitError(
        f"{param}: it fits no backend, and reading in parts would take about {calls} model calls. "
        f"The limit is {max_calls} (media.reading.max_calls). {advice}, or raise that setting.",
        param,
    )
