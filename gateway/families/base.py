"""What the rest of the gateway needs to know about a model family."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

from gateway.core.media import MEDIA_KINDS, MediaKind, Size


class Family(ABC):
    name: str
    kinds: tuple[MediaKind, ...] = MEDIA_KINDS
    exact_tokens = False
    # The template ends the prompt inside <think>, so raw output has only the closing tag.
    opens_reasoning = False
    hides_unk = False  # token 0 is special, so vLLM leaves it out of its text
    frames_fused = 1  # neighbouring frames that the model reads as one
    # Template kwargs that keep the reasoning of turns before the last user message.
    keep_reasoning: tuple[tuple[str, bool], ...] = ()
    tool_loop_kwargs: tuple[tuple[str, bool], ...] = ()  # recommended for agents
    strict_roles = False  # the template needs a user message, and no system message but the first
    switch_word: re.Pattern[str] | None = None  # /think or /no_think, where the template obeys them
    control: tuple[str, ...] = ()  # patterns of special tokens, such as those that end turns
    # vLLM caches prefixes in whole blocks. A hybrid model's are as large as its recurrent state.
    hybrid = False
    cache_block_tokens = 16

    @property
    def frame_geometry(self) -> Hashable:
        """A value that is equal for families that can share one set of decoded frames."""
        return type(self).frame_size, self.frames_fused

    def placeholders(self, kind: str) -> tuple[str, ...]:
        """Patterns of the words that vLLM would take for an item of this kind."""
        return ()

    @abstractmethod
    def image_size(self, source: Size) -> Size:
        """The size at which the model looks at this image."""

    @abstractmethod
    def frame_size(self, source: Size) -> Size:
        """The size at which to send the frames of this video."""

    @abstractmethod
    def image_tokens(self, sent: Size) -> int: ...

    @abstractmethod
    def video_tokens(self, sent: Size, times_ms: Sequence[int], pruning_rate: float) -> int: ...

    @abstractmethod
    def audio_tokens(self, samples: int) -> int: ...

    def sampling(self, *, thinking: bool) -> dict[str, float]:
        """What the model's makers recommend."""
        return {}
