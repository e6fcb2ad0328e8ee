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


def frame_fates(plan: Plan) -> Counter[str]:
    """Of the frames that were scanned."""
    fates: Counter[str] = Counter()
    for piece in plan.pieces:
        if isinstance(video := piece.form, VideoForm):
            scanned, kept = range(len(video.facts.times_ms)), set(video.frames.picks)
            thinned = len(set(chain(*video.facts.groups) if video.facts.groups else scanned) - kept)
            fates.update(kept=len(kept), thinned=thinned, still=len(scanned) - len(kept) - thinned)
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
