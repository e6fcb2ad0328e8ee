"""Find a server's media settings through /tokenize, with next to nothing for it to decode."""

import math
import re
from collections import Counter

from gateway.backends.vllm import samples
from gateway.backends.vllm.prober import Prober, tokens_in
from gateway.backends.vllm.refusals import lacks_audio_extra, lesson_from
from gateway.config.traits import Limits, ServerVideo, Traits
from gateway.errors import BackendError
from gateway.fit.capabilities import VLLM_ITEM_LIMIT, VLLM_NUM_FRAMES
from gateway.models.base import Family, Kind
from gateway.models.omni import Omni

MOST_FRAMES = 2048
_USUAL_FRAMES = (32, 256, 128, 64, MOST_FRAMES)
_LABEL = re.compile(r"sampled at (\d+\.\d+) seconds")
_FEW_EMBEDDINGS = 64  # a pair of frames has about 256


async def reveal_media(prober: Prober, family: Family, written: Traits) -> Traits:
    unwritten = [kind for kind in family.kinds if getattr(written.limits, kind) is None]
    limits = {kind: await _item_limit(prober, kind) for kind in unwritten}
    if limits.get("audio") != 0 and "audio" in limits and await has_audio_extra(prober) is False:
        limits["audio"] = 0
    found = Traits(limits=Limits.model_validate(limits))
    if "video" not in family.kinds or written.over(found).limits.video == 0:
        return found
    frames = fps = rate = None
    if written.server_video.num_frames is None:
        frames = await _frame_limit(prober)
    if family.name == Omni.name:  # these two read its prompt
        most = frames or written.server_video.num_frames or VLLM_NUM_FRAMES
        if written.server_video.fps is None:
            fps = await _frame_rate(prober)
        if written.video_pruning_rate is None:
            rate = await _pruning_rate(prober, most)
    video = ServerVideo(fps=fps, num_frames=frames)
    return Traits(limits=found.limits, server_video=video, video_pruning_rate=rate)


async def _item_limit(prober: Prober, kind: Kind) -> int | None:
    """vLLM counts items before it loads any, and its refusal names the limit."""
    url = f"data:{kind}/none;base64,{samples.NOT_MEDIA}"
    reply = await prober.show(kind, *[url] * (VLLM_ITEM_LIMIT + 1))
    if not isinstance(reply, BackendError) or lacks_audio_extra(reply):
        return None
    lesson = lesson_from(reply)
    return getattr(lesson.limits, kind) if lesson else None


async def has_audio_extra(prober: Prober) -> bool | None:
    reply = await prober.show("audio", samples.silence())
    if not isinstance(reply, BackendError):
        return True
    return False if lacks_audio_extra(reply) else None


async def _frame_limit(prober: Prober) -> int | None:
    """A search, which tries the usual settings first because vLLM 0.20 logs every refusal."""
    least, most = 1, MOST_FRAMES
    while least < most:
        usual = (n for each in _USUAL_FRAMES for n in (each + 1, each) if least < n <= most)
        count = next(usual, (least + most + 1) // 2)
        reads = await _reads_frame(prober, count)
        if reads is None:
            return None
        least, most = (count, most) if reads else (least, count - 1)
    return least


async def _reads_frame(prober: Prober, number: int) -> bool | None:
    """Either way the sequence is refused before any resizing, and the reason is the answer."""
    frames = [samples.frame(16), *[samples.frame()] * (number - 2), samples.NOT_MEDIA]
    reply = await prober.show("video", samples.sequence(*frames))
    if not isinstance(reply, BackendError):
        return False if number == 2 else None
    if "same shape" in reply.message:
        return False
    return True if "image" in reply.message and "At most" not in reply.message else None


async def _frame_rate(prober: Prober) -> float | None:
    """A sequence's frames are labelled at the server's fps, or at 1 if it has none."""
    times = await _labels(prober, samples.sequence(*[samples.frame()] * 4))
    if len(times) < 2 or not times[-1]:
        return None
    fps = float(f"{(len(times) - 1) / times[-1]:.2g}")
    if fps != 1:
        return fps
    kept = await _labels(prober, samples.mp4(4, fps=2))
    return 1 if len(kept) == 2 < len(times) else None


async def _labels(prober: Prober, url: str) -> list[float]:
    text = await prober.text_of(tokens_in(await prober.show("video", url)))
    return [float(time) for time in _LABEL.findall(text)]


async def _pruning_rate(prober: Prober, most_frames: int) -> float | None:
    """The server keeps a share of a video's embeddings, and never less than one pair's."""
    per_pair = await _embeddings(prober, 2)
    if per_pair < _FEW_EMBEDDINGS or most_frames < 3:
        return None
    for frames in (min(8, most_frames), min(32, most_frames)):
        full, kept = per_pair * math.ceil(frames / 2), await _embeddings(prober, frames)
        if not per_pair <= kept <= full:
            return None
        if kept > per_pair:
            break
    rates = (round(1 - kept / full, digits) for digits in (1, 2, 3))
    return next((rate for rate in rates if int(full * (1 - rate)) == kept), 1 - kept / full)


async def _embeddings(prober: Prober, frames: int) -> int:
    tokens = tokens_in(await prober.show("video", samples.sequence(*[samples.frame()] * frames)))
    return max(Counter(tokens).values(), default=0)
