"""What a plan saves over sending all that was analysed."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from gateway.fit.facts import ImageFacts, Item, VideoFacts
from gateway.fit.pieces import Frames, VideoForm
from gateway.fit.plan import Plan
from gateway.fit.video import video_tokens


def tokens_before(items: Sequence[Item], plan: Plan) -> int:
    """With every frame that was scanned, each image at full size, and all sound as sound."""
    return sum(_unfitted(item, plan) for item in items)


def tokens_saved(items: Sequence[Item], plan: Plan) -> int:
    return max(0, tokens_before(items, plan) - sum(piece.tokens for piece in plan.pieces))


def fates_of(video: VideoForm) -> list[str]:
    """What became of each frame that was scanned."""
    scanned, kept = range(len(video.facts.times_ms)), set(video.frames.picks)
    telling = set(chain(*video.facts.groups) if video.facts.groups else scanned)
    return ["kept" if at in kept else "thinned" if at in telling else "still" for at in scanned]


def frame_fates(plan: Plan) -> Counter[str]:
    fates: Counter[str] = Counter()
    for piece in plan.pieces:
        if isinstance(piece.form, VideoForm):
            fates.update(kept=0, thinned=0, still=0)  # so that each has a series
            fates.update(fates_of(piece.form))
    return fates


def _unfitted(item: Item, plan: Plan) -> int:
    family, facts = plan.backend.family, item.facts
    tokens = family.audio_tokens(item.audio.samples) if item.audio else 0
    if isinstance(facts, VideoFacts):
        every = Frames(tuple(range(len(facts.times_ms))), facts.times_ms, None)
        return tokens + video_tokens(facts, every, plan.backend)
    if isinstance(facts, ImageFacts):
        return family.image_tokens(facts.size)
    return tokens or sum(piece.tokens for piece in plan.pieces if piece.part is item.part)
