"""Correct the estimated tokens of a request's texts by a backend's count.

The estimate is tuned to one tokenizer and to usual text. It is a tenth high for prose, which would
be read in parts though it fits. For base64 or rare scripts it can be a third of the truth, and
every part would be refused once before it was read.
"""

import asyncio
from collections.abc import Sequence

from gateway.core.request import Text
from gateway.engine.counting import count_text, counters
from gateway.engine.interface import PreparedRequest, user_request
from gateway.flows.reading.excerpts import spans_of
from gateway.flows.reading.selection import is_text, with_items, word_tokens
from gateway.flows.transcription import readiest
from gateway.media.files import read_spans
from gateway.media.types import AnalysedMedia, Span
from gateway.planning.plan import with_scaled_tokens
from gateway.planning.room import context_of
from gateway.routing.upstream import Upstream

SAMPLES, SAMPLE_BYTES = 32, 1024
COUNTED_ITEMS = 8  # the longest
SAMPLED_FROM = 1.5  # times the context. A shorter text may fit, so all of it is counted


async def with_counted_texts(prepared: PreparedRequest) -> PreparedRequest:
    """Return the request with its texts' tokens as a backend counts them, if they may not fit."""
    able = counters(readiest(prepared.eligible, prepared.eligible))
    if not able:
        return prepared
    counter = max(able, key=lambda upstream: context_of(upstream.capabilities))
    texts = sorted(filter(is_text, prepared.items), key=_bytes_in, reverse=True)
    # No text has more tokens than bytes.
    if prepared.request.text_tokens + sum(map(_bytes_in, texts)) < context_of(counter.capabilities):
        return prepared
    longest, rest = texts[:COUNTED_ITEMS], texts[COUNTED_ITEMS:]
    ratios = await asyncio.gather(*(_ratio(item, prepared, counter) for item in longest))
    ratios += [max(1, sum(ratios) / len(ratios))] * len(rest)
    return with_items(prepared, map(with_scaled_tokens, texts, ratios))


async def _ratio(item: AnalysedMedia, prepared: PreparedRequest, counter: Upstream) -> float:
    """Return the item's true tokens for each that is estimated, or 1 if there is no count."""
    estimate = word_tokens(item)
    whole = estimate < SAMPLED_FROM * context_of(counter.capabilities)
    if not estimate or not (data := await asyncio.to_thread(_text_of, item, whole=whole)):
        return 1
    text = Text(data.decode(errors="ignore"), quoted=True)
    count = await count_text(user_request(text, model=prepared.request.model), counter)
    return count * _bytes_in(item) / len(data) / estimate if count else 1


def _bytes_in(item: AnalysedMedia) -> int:
    if item.transcript:
        return len(item.transcript.text.encode())
    return sum(length for _, length in spans_of(item)[1])


def _text_of(item: AnalysedMedia, *, whole: bool) -> bytes:
    """Return the item's text, or stretches from all over it."""
    if item.transcript:
        data = item.transcript.text.encode()
        stretches = _spread([(0, len(data))])
        return data if whole else b"".join(data[at : at + length] for at, length in stretches)
    file, spans = spans_of(item)
    return b"".join(read_spans(file.path, spans if whole else _spread(spans)))


def _spread(spans: Sequence[Span]) -> list[Span]:
    """Return evenly spaced stretches of the spans, as if those were joined."""
    step = max(SAMPLE_BYTES, sum(length for _, length in spans) // SAMPLES)
    stretches, skip = [], 0
    for offset, length in spans:
        starts = range(skip, length, step)
        stretches += [(offset + at, min(SAMPLE_BYTES, length - at)) for at in starts]
        skip += len(starts) * step - length
    return stretches
