"""The settings of batches and background responses."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from gateway.config.fields import MIB
from gateway.core.validation import StrictModel

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
CompletionWindow = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,4}[smhd]$")]


def window_s(completion_window: str) -> int:
    return int(completion_window[:-1]) * _UNIT_S[completion_window[-1]]


class JobSettings(StrictModel):
    """Batches and background responses."""

    completion_windows: list[CompletionWindow] = Field(default=["24h"], min_length=1)
    """What a [batch](batches.md) may give as its `completion_window`, such as `[24h, 7d]`."""

    max_batch_lines: Annotated[int, Field(gt=0, le=250_000)] = (
        50_000  # a shard's lines fit a file's name
    )
    """The most requests in a batch."""

    max_batch_bytes: PositiveInt = 200 * MIB
    """The largest input file of a batch."""

    max_batches: NonNegativeInt = 100
    """The most unfinished batches of one API key. 0 turns batches off."""

    max_background: NonNegativeInt = 1000
    """The most unfinished [background responses](responses.md#background-responses) of one API
    key. 0 turns them off.
    """

    background_s: Annotated[int, Field(gt=0, le=365 * 86400)] = 86400
    """How long a background response may wait and run in all, before it fails."""

    lookahead: PositiveInt = 32
    """How many of a key's lines each process prepares ahead of a free slot. Keep it above
    `media.workers`.
    """

    max_running: PositiveInt = 1024
    """The most of a key's lines that each process works on at once."""
