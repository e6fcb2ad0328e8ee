"""Read a batch's state from the names of its job's files, and describe it as the API does. No I/O.

docs/storage.md gives the files. Each is written once and never changed, so any number of processes
can add to a job with no lock, and a listing is enough to count its results.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.core.request import Json
from gateway.jobs.batch_input import LineError, ShardSpan

VALIDATED, ENDING = "validated", "ending"
OUTPUT = "output-"  # then the digits of the ids of the two files that are being written
EndStatus = Literal["completed", "cancelled", "expired", "failed"]
_LINE = re.compile(r"shard-(\d+)-line-(\d+)-(completed|failed)")
_MERGED = re.compile(r"shard-(\d+)-merged-(\d+)-(\d+)")
_TIMES = ("in_progress", "finalizing", "completed", "failed", "expired", "cancelling", "cancelled")


class Validated(Struct):
    """The file VALIDATED: the input was accepted, and is divided so."""

    at: int
    index: str  # the name of the file that holds the shards' lines
    shards: list[ShardSpan]
    model: str | None = None


class Ending(Struct):
    """The file ENDING: no more lines start. The first to write it decides how the batch ends."""

    at: int
    status: EndStatus
    error: LineError | None = None


@dataclass
class ShardResults:
    """The files that hold one shard's results: one for each line, until they are merged."""

    lines: dict[int, str] = field(default_factory=dict)  # by the line's place in the shard
    merged: str | None = None

    @property
    def files(self) -> list[str]:
        """Those to read for each result once, in order."""
        return [self.merged] if self.merged else [self.lines[at] for at in sorted(self.lines)]

    @property
    def counts(self) -> tuple[int, int]:
        """How many lines have completed, and how many have failed."""
        if found := _MERGED.fullmatch(self.merged or ""):
            return int(found[2]), int(found[3])
        failed = sum(name.endswith("failed") for name in self.lines.values())
        return len(self.lines) - failed, failed


def shard_prefix(shard: int) -> str:
    return f"shard-{shard}-"


def line_name(shard: int, place: int, *, failed: bool) -> str:
    return f"{shard_prefix(shard)}line-{place}-{'failed' if failed else 'completed'}"


def merged_name(shard: int, completed: int, failed: int) -> str:
    return f"{shard_prefix(shard)}merged-{completed}-{failed}"


def results_by_shard(names: Iterable[str]) -> defaultdict[int, ShardResults]:
    """Group a job's files. Of a line that two processes ran, a completed result is preferred."""
    shards: defaultdict[int, ShardResults] = defaultdict(ShardResults)
    for name in sorted(names):
        if found := _LINE.fullmatch(name):
            shards[int(found[1])].lines.setdefault(int(found[2]), name)
        elif found := _MERGED.fullmatch(name):
            shards[int(found[1])].merged = name
    return shards


def new_batch(batch_id: str, now: int, window_s: int, given: Json) -> Json:
    """Return the object of a batch that has just been created. `given` is what it repeats."""
    return {
        "id": batch_id,
        "object": "batch",
        **given,
        "status": "validating",
        "created_at": now,
        "expires_at": now + window_s,
        "request_counts": {"total": 0, "completed": 0, "failed": 0},
        **dict.fromkeys(("model", "errors", "output_file_id", "error_file_id", "usage")),
        **dict.fromkeys(f"{status}_at" for status in _TIMES),
    }


def unfinished_batch(
    created: Json, validated: Validated | None, ending: Ending | None, names: Iterable[str]
) -> Json:
    """Return the object of a batch that is still a job."""
    batch = dict(created)
    if validated:
        counts = [shard.counts for shard in results_by_shard(names).values()]
        batch |= {"status": "in_progress", "in_progress_at": validated.at, "model": validated.model}
        batch["request_counts"] = {
            "total": sum(shard.lines for shard in validated.shards),
            "completed": sum(completed for completed, _ in counts),
            "failed": sum(failed for _, failed in counts),
        }
    if ending:
        status = "cancelling" if ending.status == "cancelled" else "finalizing"
        batch |= {"status": status, f"{status}_at": ending.at}
    return batch


def ended_batch(batch: Json, status: EndStatus, now: int, errors: list[LineError]) -> Json:
    listed = {"object": "list", "data": msgspec.to_builtins(errors)} if errors else None
    return batch | {"status": status, f"{status}_at": now, "errors": listed}
