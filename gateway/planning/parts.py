"""The entries of a layout: the parts that a backend will get, and notes on what they lost."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gateway.core.request import Media
from gateway.families.tokens import estimate_text_tokens
from gateway.media.types import (
    AudioSpec,
    Focus,
    ImageSpec,
    RenderSpec,
    TextSpec,
    VideoSpec,
)

PART_TOKENS = 8  # the newline and number that a template puts around an item
_KINDS = {ImageSpec: "image", VideoSpec: "video", AudioSpec: "audio", TextSpec: "text"}


@dataclass(frozen=True)
class PlannedPart:
    """One content part to send: the request part that it comes from, its spec and its cost."""

    part: Media
    spec: RenderSpec
    tokens: int
    caption: str = ""  # a line of text after a video, which tells the model how it was sampled
    focus: tuple[Focus, ...] = ()  # the times in a video that the question names
    clock_offset_ms: int = 0  # the time in a video's file of the model's 0 s

    @cached_property
    def cost(self) -> int:
        """Its prompt tokens, with its caption and what the template puts around it."""
        return self.tokens + estimate_text_tokens(self.caption) + PART_TOKENS

    @property
    def kind(self) -> str:
        return _KINDS[type(self.spec)]


@dataclass(frozen=True)
class PartNote:
    """A note for the client on a change to one part. Routing compares plans by `loss`."""

    part: Media
    text: str
    loss: float = 0  # 1 for an item that is lost entirely

    def __str__(self) -> str:
        return f"{self.part.param}: {self.text}"


class ScaleFactor(NamedTuple):
    """How far to shrink images and thin video, and the limit that makes it necessary."""

    share: float = 1  # of their full cost that pictures may use
    limit: str = "the context"  # what they have to fit, in words


def cost_of(layout: Iterable[PlannedPart | PartNote]) -> int:
    """Return a layout's prompt tokens, including the template's around each part."""
    return sum(entry.cost for entry in layout if isinstance(entry, PlannedPart))
