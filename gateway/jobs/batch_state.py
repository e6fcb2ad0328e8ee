"""Read a batch's state from the names of its job's files, and describe it as the API does. No I/O.

docs/storage.md gives the files. Each is written once and never changed, so any number of processes
can add to a job with no lock, and a listing is enough to count its results.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.core.request import Json
from gateway.jobs.batch_input import LineError, ShardSpan
from gateway.jobs.shard_results import results_by_shard

VALIDATED, ENDING = "validated", "ending"
OUTPUT = "output-"  # then the digits of the ids of the two files that are being written
EndStatus = Literal["completed", "cancelled", "expired", "failed"]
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
