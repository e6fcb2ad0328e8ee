"""Compute how much media a prompt may hold on one backend, in tokens and in decoded bytes."""

import math
from collections.abc import Sequence

from msgspec import Struct

from gateway.core.errors import ContextError
from gateway.media.types import AudioSpec, ImageSpec, VideoSpec
from gateway.planning.capabilities import Capabilities
from gateway.planning.parts import PartNote, PlannedPart, cost_of

ANSWER_TOKENS = 4096
PIXEL_BYTES, MP4_PIXEL_BYTES, SAMPLE_BYTES = 4, 3, 4  # what vLLM 0.35 charges for decoding
DECODED_LIMIT = "the backend's cap on decoded media"

Layout = Sequence[PlannedPart | PartNote]


class TokenBudget(Struct, frozen=True):
    """What one backend's context has left for media, after the request's text."""

    backend: Capabilities
    text_tokens: int
    answer_reserve: int  # the tokens set aside for the answer
    available: float  # of the context, for media and the answer
    soft_limit: float  # the most media tokens that leave the answer its reserve
    hard_limit: float  # the most that leave it one token

    @property
    def context(self) -> int:
        """The most tokens that a prompt may have, or 0 if that is unknown."""
        backend = self.backend
        return min(filter(None, (backend.max_model_len, backend.trusted_context)), default=0)

    def fits_with_reserve(self, layout: Layout) -> bool:
        """Return True if the layout fits and leaves the answer its full reserve."""
        return cost_of(layout) <= self.soft_limit and self.fits_decoded_cap(layout)

    def fits(self, layout: Layout) -> bool:
        """Return True if the layout fits and leaves the answer at least one token."""
        return cost_of(layout) <= self.hard_limit and self.fits_decoded_cap(layout)

    def fits_decoded_cap(self, layout: Layout) -> bool:
        cap = self.backend.max_decoded_bytes
        return not cap or decoded_bytes(layout, self.backend) <= cap

    def exceeded_limit(self, layout: Layout) -> str:
        """Name the limit that a layout exceeds, given that it fails `fits_with_reserve`."""
        if cost_of(layout) <= self.soft_limit:
            return DECODED_LIMIT
        trusted = self.backend.trusted_context
        by_trusted_context = trusted and self.soft_limit == trusted - self.text_tokens
        return "the trusted context" if by_trusted_context else "the context"


def token_budget(text_tokens: int, max_tokens: int | None, backend: Capabilities) -> TokenBudget:
    """Return the media budget. Raises `ContextError` if the text exceeds `trusted_context`."""
    trusted = (backend.trusted_context or math.inf) - text_tokens
    if trusted < 0:
        raise ContextError(
            f"messages: the text is about {text_tokens} tokens, and backend {backend.name!r} is "
            f"trusted with {backend.trusted_context} (trusted_context). Send less text.",
            "messages",
            tokens=text_tokens,
            limit=backend.trusted_context or 0,
        )
    available = (backend.max_model_len or math.inf) - text_tokens
    answer_reserve = min(max_tokens or ANSWER_TOKENS, ANSWER_TOKENS)
    # On a small context, a full reserve would starve the media.
    soft_limit = min(available - min(answer_reserve, available / 2), trusted)
    return TokenBudget(
        backend, text_tokens, answer_reserve, available, soft_limit, min(available - 1, trusted)
    )


def image_pixel_bytes(backend: Capabilities) -> int:
    """Return the most that vLLM charges against its cap for one pixel of an image."""
    return max(PIXEL_BYTES, backend.family.image_processing_bytes)


def decoded_bytes(layout: Layout, backend: Capabilities) -> int:
    """Return the larger of the two sums that vLLM caps: decoded media, and processed pictures."""
    family, decoded, processed = backend.family, 0, 0
    for planned in layout:
        match spec := planned.spec if isinstance(planned, PlannedPart) else None:
            case ImageSpec():
                decoded += spec.size.area * PIXEL_BYTES
                processed += family.image_size(spec.size).area * family.image_processing_bytes
            case VideoSpec():
                pixel_bytes = PIXEL_BYTES if spec.frames.period_ms is None else MP4_PIXEL_BYTES
                frames = len(spec.frames.picks)
                decoded += frames * spec.size.area * pixel_bytes
                padded = frames + -frames % family.frames_fused
                processed += padded * spec.size.area * family.video_processing_bytes
            case AudioSpec():
                decoded += spec.samples * SAMPLE_BYTES
    return max(decoded, processed)
