"""How much media a prompt may hold on one backend, in tokens and in decoded bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import ContextError
from gateway.fit.capabilities import Capabilities
from gateway.fit.pieces import AudioForm, ImageForm, Note, Piece, VideoForm, cost_of

ANSWER_TOKENS = 4096
# What vLLM 0.35 charges. It holds three RGB copies of the resized images at once.
PIXEL_BYTES, MP4_PIXEL_BYTES, RESIZED_PIXEL_BYTES, SAMPLE_BYTES = 4, 3, 9, 4
DECODED_LIMIT = "the backend's cap on decoded media"

Layout = Sequence[Piece | Note]


@dataclass(frozen=True)
class Room:
    backend: Capabilities
    text_tokens: int
    answer: int  # the tokens that an answer should have
    left: float  # of the context, for media and the answer
    wanted: float  # the most media tokens that leave the answer its reserve
    most: float  # that leave it any room at all

    def suits(self, layout: Layout) -> bool:
        return cost_of(layout) <= self.wanted and self.decodes(layout)

    def holds(self, layout: Layout) -> bool:
        return cost_of(layout) <= self.most and self.decodes(layout)

    def decodes(self, layout: Layout) -> bool:
        cap = self.backend.max_decoded_bytes
        return not cap or decoded_bytes(layout, self.backend) <= cap

    def limit_met_by(self, layout: Layout) -> str:
        """In words, for a layout that does not suit."""
        if cost_of(layout) <= self.wanted:
            return DECODED_LIMIT
        trusted = self.backend.trusted_context
        by_trust = trusted and self.wanted == trusted - self.text_tokens
        return "the trusted context" if by_trust else "the context"


def room_for(text_tokens: int, max_tokens: int | None, backend: Capabilities) -> Room:
    trusted = (backend.trusted_context or math.inf) - text_tokens
    if trusted < 0:
        raise ContextError(
            f"messages: the text is about {text_tokens} tokens, and backend {backend.name!r} is "
            f"trusted with {backend.trusted_context} (trusted_context). Send less text.",
            "messages",
        )
    left = (backend.max_model_len or math.inf) - text_tokens
    answer = min(max_tokens or ANSWER_TOKENS, ANSWER_TOKENS)
    # On a small context, a full reserve would starve the media.
    wanted = min(left - min(answer, left / 2), trusted)
    return Room(backend, text_tokens, answer, left, wanted, min(left - 1, trusted))


def decoded_bytes(layout: Layout, backend: Capabilities) -> int:
    """The larger of the two sums that vLLM caps: all decoded media, and the resized images."""
    decoded = resized = 0
    for piece in layout:
        match form := piece.form if isinstance(piece, Piece) else None:
            case ImageForm():
                decoded += form.size.area * PIXEL_BYTES
                resized += backend.family.image_size(form.size).area * RESIZED_PIXEL_BYTES
            case VideoForm():
                pixel_bytes = PIXEL_BYTES if form.frames.period_ms is None else MP4_PIXEL_BYTES
                decoded += len(form.frames.picks) * form.facts.size.area * pixel_bytes
            case AudioForm():
                decoded += form.samples * SAMPLE_BYTES
    return max(decoded, resized)
