"""Measure how many tokens a request's texts really have for each that is estimated.

The estimate is tuned to one tokenizer and to usual text. For base64, rare scripts or another
model it can be out by half, and then every part would be refused once before it was read.
"""

import asyncio
from collections.abc import Sequence

from gateway.core.request import Text
from gateway.engine.counting import count_text, counters
from gateway.engine.interface import PreparedRequest, user_request
from gateway.families.tokens import estimate_text_tokens
from gateway.flows.reading.excerpts import spans_of
from gateway.flows.reading.selection import is_text, text_tokens
from gateway.flows.transcription import readiest
from gateway.media.files import read_spans
from gateway.media.types import AnalysedMedia, Span
from gateway.planning.plan import TEMPLATE_TOKENS
from gateway.planning.room import context_of

SAMPLES, SAMPLE_BYTES = 16, 1024
MEASURED_ITEMS = 4  # the longest
MEASURED_SHARE = 1 / 3  # of the context. Shorter texts fit, however wrong the estimate is


async def token_ratio(prepared: PreparedRequest) -> float:
    """Return the ratio in samples of the longest texts, as a backend counts them, or at least 1."""
    ready = readiest(prepared.eligible, prepared.eligible)
    roomiest = sorted(counters(ready), key=lambda u: context_of(u.capabilities), reverse=True)
    texts = sorted(filter(is_text, prepared.items), key=text_tokens, reverse=True)
    tokens = prepared.request.text_tokens + sum(map(text_tokens, texts))
    if not roomiest or tokens < MEASURED_SHARE * context_of(roomiest[0].capabilities):
        return 1
    counted = estimated = 0.0
    for item in texts[:MEASURED_ITEMS]:
        sample = await asyncio.to_thread(_sample_of, item)
        request = user_request(Text(sample, quoted=True), model=prepared.request.model)
        if sample.strip() and (count := await count_text(request, roomiest[0])):
            own = (count - TEMPLATE_TOKENS) / max(1, estimate_text_tokens(sample))
            counted += own * text_tokens(item)
            estimated += text_tokens(item)
    return max(1, counted / estimated) if estimated else 1


def _sample_of(item: AnalysedMedia) -> str:
    """Return stretches from all over the item's text."""
    if item.transcript:
        data = item.transcript.text.encode()
        slices = [data[at : at + length] for at, length in _spread([(0, len(data))])]
    else:
        file, spans = spans_of(item)
        slices = list(read_spans(file.path, _spread(spans)))
    return "\n".join(each.decode(errors="ignore") for each in slices)


def _spread(spans: Sequence[Span]) -> list[Span]:
    """Return evenly spaced stretches of the spans, as if those were joined."""
    step = max(SAMPLE_BYTES, sum(length for _, length in spans) // SAMPLES)
    stretches, skip = [], 0
    for offset, length in spans:
        starts = range(skip, length, step)
        stretches += [(offset + at, min(SAMPLE_BYTES, length - at)) for at in starts]
        skip += len(starts) * step - length
    return stretches
