"""Nemotron 3 Nano Omni: the geometry and token counts of its processor in vLLM 0.20 to 0.35.

Pictures are cut into 16-pixel patches, and each 2 x 2 block of patches is one token. The
order of the floating-point steps matters, as does `round` going to even on ties.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence

from gateway.core.media import SAMPLE_RATE, Size
from gateway.families.base import Family

PATCH = 16
MIN_IMAGE_PATCHES = 1024
MAX_IMAGE_PATCHES = 13312
FRAME_PATCHES = 1024
CLIP_SAMPLES = 30 * SAMPLE_RATE
MIN_CLIP_SAMPLES = SAMPLE_RATE // 10
HOP_SAMPLES = 160
HOPS_PER_TOKEN = 8
TAG_TOKENS = 2
TEXT_CONTROL = (r"<\|im_(?:start|end)\|>", "</?s>", "<unk>", r"<SPECIAL_\d+>")
# A video's frames are filled in with image tokens.
_PLACEHOLDERS = {
    "image": ("<image>",),
    "video": ("<video>", "<image>"),
    "audio": ("<so_(?:embedding|start|end)>",),
}


class Omni(Family):
    """Nemotron 3 Nano Omni. Its token counts are exact."""

    name = "nemotron-omni"
    exact_tokens = True
    opens_reasoning = True
    hides_unk = True
    frames_fused = 2
    keep_reasoning: tuple[tuple[str, bool], ...] = (("truncate_history_thinking", False),)
    # Only as a word of its own, and not in a path or a URL.
    switch_word: re.Pattern[str] | None = re.compile(r"/(?<!\S/)(?:no_)?think(?=[.,;:!?]*(?!\S))")
    # vLLM leaves special tokens out of a reply, so even with no media a copied <img> would be lost.
    control: tuple[str, ...] = (*TEXT_CONTROL, "<image>", "</?img>", "<so_(?:embedding|start|end)>")
    hybrid = True
    cache_block_tokens = 4176  # with float32 state and the FP8 KV cache of the NVFP4 checkpoint

    def image_size(self, source: Size) -> Size:
        across, down = (round(side / PATCH + 0.5) for side in source)
        shrink = min(1.0, math.sqrt(MAX_IMAGE_PATCHES / (across * down)))
        across, down = math.floor(shrink * across), math.floor(shrink * down)
        if across * down < MIN_IMAGE_PATCHES:
            grow = math.sqrt(MIN_IMAGE_PATCHES / (across * down))
            across, down = math.ceil(grow * across), math.ceil(grow * down)
        down = _round_to_even(down, up=(down + 1) * across <= MAX_IMAGE_PATCHES)
        across = _round_to_even(across, up=(across + 1) * down <= MAX_IMAGE_PATCHES)
        return Size(across * PATCH, down * PATCH)

    def frame_size(self, source: Size) -> Size:
        target = frame_target(source)
        if frame_target(target) == target:
            return target
        # The server would resize this target to yet another shape, so keep the source's.
        scale = max(target.width / source.width, target.height / source.height)
        return Size(round(source.width * scale), round(source.height * scale))

    def image_tokens(self, sent: Size) -> int:
        return _embeddings(self.image_size(sent)) + TAG_TOKENS

    def video_tokens(self, sent: Size, times_ms: Sequence[int], pruning_rate: float) -> int:
        per_pair = _embeddings(frame_target(sent))
        pairs = math.ceil(len(times_ms) / 2)
        embeddings = max(per_pair, int(per_pair * pairs * (1 - pruning_rate)))
        return embeddings + _label_tokens(times_ms) + 5 * pairs - 1 + len(times_ms) // 2

    def audio_tokens(self, samples: int) -> int:
        full_clips, remainder = divmod(samples, CLIP_SAMPLES)
        last = _clip_tokens(max(remainder, MIN_CLIP_SAMPLES)) if remainder else 0
        return full_clips * _clip_tokens(CLIP_SAMPLES) + last + TAG_TOKENS

    def placeholders(self, kind: str) -> tuple[str, ...]:
        return _PLACEHOLDERS[kind]

    def sampling(self, *, thinking: bool) -> dict[str, float]:
        return {"temperature": 0.6, "top_p": 0.95} if thinking else {"temperature": 0.2, "top_k": 1}


def frame_target(source: Size) -> Size:
    """Return the size to which the server resizes frames. Only the aspect ratio matters."""
    aspect = source.width / source.height
    across = max(1, round(math.sqrt(FRAME_PATCHES * aspect)))
    down = max(1, round(math.sqrt(FRAME_PATCHES / aspect)))
    up = _round_to_even(across, up=True) * _round_to_even(down, up=True) <= FRAME_PATCHES
    return Size(_round_to_even(across, up=up) * PATCH, _round_to_even(down, up=up) * PATCH)


def _label_tokens(times_ms: Sequence[int]) -> int:
    """Count the labels of frames in time order, without visiting each of a dense scan's."""
    # "Frame 1 sampled at 0.00 seconds and frame 2 sampled at 0.50 seconds: ", a token a digit.
    count = len(times_ms)
    numbers = sum(count - 10**power + 1 for power in range(len(str(count))))
    seconds = sum(
        count - bisect_right(times_ms, digits, key=_whole_digits)
        for digits in range(_whole_digits(times_ms[-1]) if count else 0)
    )
    return 9 * count + numbers + seconds


def _whole_digits(time_ms: int) -> int:
    return f"{time_ms / 1000:.2f}".index(".")


def _round_to_even(patches: int, *, up: bool) -> int:
    odd = patches % 2
    return patches + odd if up else max(2, patches - odd)


def _embeddings(size: Size) -> int:
    return size.area // (2 * PATCH) ** 2


def _clip_tokens(samples: int) -> int:
    return math.ceil(samples // HOP_SAMPLES / HOPS_PER_TOKEN)
