"""Measure what a plan saves over sending everything that was analysed."""

from collections import Counter
from collections.abc import Sequence

from gateway.media.types import (
    AnalysedMedia,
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
            info = planned.spec.info
            # A count of 0 still gives its outcome a series.
            fates.update(kept=0, thinned=info.unstored_changed, still=info.unstored_still)
            fates.update(fates_of(planned.spec).values())
    return fates


def _scanned_times_ms(info: VideoInfo) -> Sequence[int]:
    if info.scanned == len(info.times_ms):
        return info.times_ms
    first = info.times_ms[0]
    return range(first, first + info.scanned * info.interval_ms, info.interval_ms)


def _tokens_unreduced(item: AnalysedMedia, plan: Plan) -> int:
    family, info = plan.backend.family, item.info
    tokens = family.audio_tokens(item.audio.samples) if item.audio else 0
    if isinstance(info, VideoInfo):
        return tokens + video_tokens(info, _scanned_times_ms(info), plan.backend)
    if isinstance(info, ImageInfo):
        return family.image_tokens(info.size)
    return tokens or sum(planned.tokens for planned in plan.parts if planned.part is item.part)
