"""SmolVLM2 with Whisper, as the built-in CPU backend runs them: one square tile a picture."""

import math
from collections.abc import Sequence

from gateway.core.media import SAMPLE_RATE, Size
from gateway.families.base import Family

TILE = 512
TILE_TOKENS = 67
FRAME_LABEL_TOKENS = 11
SPOKEN_TOKENS_PER_S = 4


class SmolVLM(Family):
    """The built-in model. Audio reaches it as a transcript, so that count is an estimate."""

    name = "smolvlm"

    def image_size(self, source: Size) -> Size:
        return Size(TILE, TILE)

    def frame_size(self, source: Size) -> Size:
        return Size(TILE, TILE)

    def image_tokens(self, sent: Size) -> int:
        return TILE_TOKENS

    def video_tokens(self, sent: Size, times_ms: Sequence[int], pruning_rate: float) -> int:
        return len(times_ms) * (TILE_TOKENS + FRAME_LABEL_TOKENS)

    def audio_tokens(self, samples: int) -> int:
        return math.ceil(samples / SAMPLE_RATE * SPOKEN_TOKENS_PER_S)
