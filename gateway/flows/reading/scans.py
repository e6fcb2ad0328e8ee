"""Have the model read a scan's pages, one in each call, and make their words the document's text.

A page is read with no question, so that the cache serves every follow-up.
"""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError
from gateway.core.media import Size
from gateway.core.options import write_pages
from gateway.families.tokens import estimate_text_tokens
from gateway.flows.reading.calls import ReadingCalls, ReadingReply
from gateway.flows.reading.selection import Scan
from gateway.flows.reading.sizes import page_call_size
from gateway.media.files import hash_file, read_spans
from gateway.media.service import MediaService
from gateway.media.types import AnalysedMedia, DocumentInfo, ExcerptInfo, Page, TextSpec
from gateway.planning.document import LABEL_TOKENS, page_label, page_spec
from gateway.routing.upstream import Upstream

INSTRUCTION = (
    "Write out all the text on this page exactly, in reading order, with tables in Markdown. "
    "Describe each picture, chart, stamp and signature briefly in square brackets. Write nothing "
    "else. If the page is blank, write: [Blank]"
)
GUESSED_PAGE_TOKENS = 700  # a full page of prose
_READ = "(As read from the page's image:)\n"
_CUT_OFF = "(The rest of this page was not read.)\n"
_FAILED = "(This page's image could not be read.)\n"

Outcome = ReadingReply | GatewayError


async def read_scans(
    scans: Sequence[Scan],
    readers: Sequence[Upstream],
    calls: ReadingCalls,
    media: MediaService,
    context: RequestContext,
) -> list[AnalysedMedia]:
    """Return the items with what was read in place of each scanned page's image."""
    weights = sorted({(u.models[0].id, u.models[0].root) for u in readers if u.models})

    async def read(job: tuple[AnalysedMedia, Page], retry: bool) -> ReadingReply:
        item, page = job
        size, max_tokens = page_call_size(page.size, readers)
        assert isinstance(item.info, DocumentInfo), "only a document has pages"
        image, label = page_spec(item.part, item.info, page, size), f"[{page_label(page)}]\n"
        shown = ExcerptInfo(TextSpec(item.part.stored, (label,)), LABEL_TOKENS, (image,))

        async def call() -> ReadingReply:
            items = [AnalysedMedia(item.part, shown)]
            return await calls.ask(items, INSTRUCTION, max_tokens, readers, retry=retry)

        # Not the spec, whose file may hold other pages too, as `pages` chooses them.
        key = context.principal.owner, weights, item.part.stored, page.number, size, max_tokens
        return await media.cached_reply("read_page", key, ReadingReply, context.workspace, call)

    jobs = [(item, page) for item, pages in scans for page in pages]
    results = iter(await calls.each("pages", jobs, read, _name, readers))
    rewritten = []
    for item, pages in scans:
        assert isinstance(item.info, DocumentInfo), "only a document has pages"
        outcomes = {page.number: next(results) for page in pages}
        out = context.workspace.new_path()
        info = await asyncio.to_thread(_with_texts, item.info, outcomes, out)
        rewritten.append(replace(item, info=info, notes=(*item.notes, *_notes(outcomes))))
    return rewritten


def with_guessed_pages(scan: Scan) -> AnalysedMedia:
    """Return the item with a guess at what its scanned pages say, for a plan."""
    item, scans = scan.item, {page.number for page in scan.pages}
    assert isinstance(item.info, DocumentInfo), "only a document has pages"
    pages = tuple(
        _as_text(page, tokens=page.tokens + GUESSED_PAGE_TOKENS) if page.number in scans else page
        for page in item.info.pages
    )
    note = f"{_reason(list(scans), 'will read')} The tokens of what it reads are a guess."
    return replace(item, info=replace(item.info, pages=pages), notes=(*item.notes, note))


def _name(job: tuple[AnalysedMedia, Page]) -> tuple[str, str]:
    return job[0].part.param, page_label(job[1])


def _text_of(outcome: Outcome) -> tuple[str, int]:
    """Return what stands for a page's image, and its tokens."""
    if isinstance(outcome, GatewayError):
        return _FAILED, estimate_text_tokens(_FAILED)
    end = _CUT_OFF * outcome.cut_off
    return f"{_READ}{outcome.text}\n{end}", outcome.tokens + estimate_text_tokens(_READ + end)


def _with_texts(info: DocumentInfo, outcomes: Mapping[int, Outcome], out: Path) -> DocumentInfo:
    """Copy the document's file to `out`, and add each of these pages anew, its own text last."""
    shutil.copyfile(info.file.path, out)
    pages = {page.number: page for page in info.pages}
    layers = read_spans(info.file.path, [pages[number].span for number in outcomes])
    with out.open("ab") as file:
        for (number, outcome), layer in zip(outcomes.items(), layers, strict=True):
            text, tokens = _text_of(outcome)
            span = file.tell(), file.write(text.encode(errors="replace") + layer)
            tokens += pages[number].tokens
            pages[number] = replace(_as_text(pages[number], tokens), span=span)
    return replace(info, file=hash_file(out), pages=tuple(pages.values()))


def _as_text(page: Page, tokens: int) -> Page:
    """Return the page as one that has no image."""
    return replace(
        page, size=Size(0, 0), tokens=tokens, scanned=False, needs_image=False, pictures=0, unread=0
    )


def _notes(outcomes: Mapping[int, Outcome]) -> list[str]:
    notes = [f"{_reason(list(outcomes), 'read')} The answer had that text, and no image of it."]
    failed = {n: error for n, error in outcomes.items() if isinstance(error, GatewayError)}
    if failed:
        why = next(iter(failed.values())).message[:300]
        notes.append(f"{_pages(list(failed))} could not be read, even when tried again. {why}")
    if cut := [n for n, r in outcomes.items() if isinstance(r, ReadingReply) and r.cut_off]:
        notes.append(f"what the model read of {_pages(cut)} was cut off at its token limit.")
    return notes


def _reason(numbers: Sequence[int], verb: str) -> str:
    images, each = ("images", "each") if numbers[1:] else ("image", "it")
    return (
        f"no backend has room for the {images} of {_pages(numbers)}, so the model {verb} {each} "
        "in a call of its own."
    )


def _pages(numbers: Sequence[int]) -> str:
    return f"page{'s' * (len(numbers) > 1)} {write_pages(numbers)}"
