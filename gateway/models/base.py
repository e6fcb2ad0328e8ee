"""What the rest of the gateway needs to know about a model family."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

Kind = Literal["image", "video", "audio"]
KINDS: tuple[Kind, ...] = ("image", "video", "audio")
SAMPLE_RATE = 16_000


class Size(NamedTuple):
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class Family(ABC):
    name: str
    kinds: tuple[Kind, ...] = KINDS
    exact_tokens = False
    # The template ends the prompt inside <think>, so raw output has only the closing tag.
    opens_thought = False
    hides_unk = False  # token 0 is special, so vLLM leaves it out of its text
    frames_fused = 1  # neighbouring frames that the model reads as one
    # Template kwargs that keep the reasoning of turns before the last user message.
    keep_thoughts: tuple[tuple[str, bool], ...] = ()
    tool_loop_kwargs: tuple[tuple[str, bool], ...] = ()  # recommended for agents
    strict_roles = False  # the template needs a user message, and no system message but the first
    switch_word: re.Pattern[str] | None = None  # /think or /no_think, where the template obeys them
    control: tuple[str, ...] = ()  # patterns of the tokens that start and end turns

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
