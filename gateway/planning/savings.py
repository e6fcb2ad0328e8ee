"""Measure what a plan saves over sending everything that was analysed."""

from collections import Counter
from collections.abc import Sequence

from gateway.media.types import (
    AnalysedMedia,
    FrameSelection,
    ImageInfo,
    VideoInfo,
    VideoSpec,
    fates_of,
)
from gateway.planning.plan import Plan
from gateway.planning.video import video_tokens


def tokens_before(items: Sequence[AnalysedMedia], plan: Plan) -> int:
    """Return the tokens with every scanned frame, full-size images, and no audio transcribed."""
    return sum(_tokens_unreduced(item.for_family(plan.backend.family), plan) for item in items)


def tokens_saved(items: Sequence[AnalysedMedia], plan: Plan) -> int:
    return max(0, tokens_before(items, plan) - sum(planned.tokens for planned in plan.parts))


def frame_fates(plan: Plan) -> Counter[str]:
    """Count the plan's video frames by outcome: kept, thinned or still."""
    fates: Counter[str] = Counter()
    for planned in plan.parts:
        if isinstance(planned.spec, VideoSpec):
            fates.update(kept=0, thinned=0, still=0)  # so that each has a series
            fates.update(fates_of(planned.spec))
    return fates


def _tokens_unreduced(item: AnalysedMedia, plan: Plan) -> int:
    family, info = plan.backend.family, item.info
    tokens = family.audio_tokens(item.audio.samples) if item.audio else 0
    if isinstance(info, VideoInfo):
        every = FrameSelection(tuple(range(len(info.times_ms))), info.times_ms, None)
        return tokens + video_tokens(info, every, plan.backend)
    if isinstance(info, ImageInfo):
        return family.image_tokens(info.size)
    return tokens or sum(planned.tokens for planned in plan.parts if planned.part is item.part)
