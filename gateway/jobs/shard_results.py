"""The files that hold a shard's results, each a line of the batch's output or error file.

Results are stored as they arrive, those that arrive together in one file, and are merged once the
shard has them all. A file's name says which it holds, so counting them reads none.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# Two masks in hex, with a bit for each place in the shard: the lines held, and those that failed.
_GROUP = re.compile(r"shard-(\d+)-lines-([0-9a-f]+)-([0-9a-f]+)")
_MERGED = re.compile(r"shard-(\d+)-merged-(\d+)-(\d+)")  # how many completed, and how many failed


class LineResult(NamedTuple):
    place: int  # in its shard
    failed: bool
    text: bytes


@dataclass
class ShardResults:
    """What one shard has stored. Of a line that two processes ran, the first file's is taken."""

    groups: dict[str, int] = field(default_factory=dict)  # each file's mask of lines
    held: int = 0
    failed: int = 0
    merged: str | None = None

    @property
    def files(self) -> list[str]:
        return [self.merged] if self.merged else list(self.groups)

    @property
    def counts(self) -> tuple[int, int]:
        """How many lines have completed, and how many have failed."""
        if found := _MERGED.fullmatch(self.merged or ""):
            return int(found[2]), int(found[3])
        return (self.held ^ self.failed).bit_count(), self.failed.bit_count()

    def has(self, place: int) -> bool:
        return bool(self.merged or self.held >> place & 1)

    def read(self, paths: Sequence[Path]) -> Iterator[bytes]:
        """Yield each result once and in order, from the paths of `files`. Blocks."""
        if self.merged:
            with paths[0].open("rb") as file:
                yield from file
            return
        starts: dict[int, tuple[Path, int]] = {}
        for path, mask in zip(paths, self.groups.values(), strict=True):
            with path.open("rb") as file:
                for place in (at for at in range(mask.bit_length()) if mask >> at & 1):
                    starts.setdefault(place, (path, file.tell()))
                    file.readline()
        for _, (path, offset) in sorted(starts.items()):
            with path.open("rb") as file:
                file.seek(offset)
                yield file.readline()


def shard_prefix(shard: int) -> str:
    # Padded, since a bucket is listed from a name onwards, and few later shards have files yet.
    return f"shard-{shard:04}-"


def merged_name(shard: int, completed: int, failed: int) -> str:
    return f"{shard_prefix(shard)}merged-{completed}-{failed}"


def group_file(shard: int, results: Sequence[LineResult]) -> tuple[str, bytes]:
    """Return the name and the content of a file of these results."""
    held = sum(1 << result.place for result in results)
    failed = sum(result.failed << result.place for result in results)
    content = b"".join(result.text for result in sorted(results))
    return f"{shard_prefix(shard)}lines-{held:x}-{failed:x}", content


def results_by_shard(names: Iterable[str]) -> defaultdict[int, ShardResults]:
    """Return what each shard has stored, from the names of a job's files."""
    shards: defaultdict[int, ShardResults] = defaultdict(ShardResults)
    for name in sorted(names):
        if found := _GROUP.fullmatch(name):
            shard, held = shards[int(found[1])], int(found[2], 16)
            shard.groups[name] = held
            shard.failed |= int(found[3], 16) & ~shard.held
            shard.held |= held
        elif found := _MERGED.fullmatch(name):
            shards[int(found[1])].merged = name
    return shards


class ShardWriter:
    """Stores a shard's results at once. Those that arrive during a write share the next."""

    def __init__(self, shard: int, write: Callable[[str, bytes], Awaitable[None]]) -> None:
        self._shard = shard
        self._write = write
        self._waiting: list[LineResult] = []
        self._writing = asyncio.Lock()

    async def add(self, result: LineResult) -> None:
        self._waiting.append(result)
        async with self._writing:
            if result in self._waiting:
                group, self._waiting = self._waiting, []
                await self._write(*group_file(self._shard, group))
