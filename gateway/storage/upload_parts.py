"""An upload's parts: their limits, the choice among them, and joining them into one file."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from gateway.config.fields import MIB
from gateway.core.errors import InvalidRequestError
from gateway.core.media import StoredFile

MAX_UPLOAD_BYTES, MAX_PART_BYTES = 8192 * MIB, 64 * MIB  # OpenAI's
MAX_UPLOAD_PARTS = 10_000
PART_PREFIX = "part_"
_LISTING_RATIO = 16  # parts are listed again when they have grown by one in this many
_GROUP_PARTS, _GROUP_BYTES = 64, 256 * MIB
_STEP_BYTES = 2 * MIB  # each is a trip to a thread, which other requests share
_KEPT = "The parts are kept, so complete can be sent again."


class UploadPart(NamedTuple):
    """A stored part. Its file's name holds its size, so one listing measures them all."""

    id: str
    size: int

    @classmethod
    def named(cls, name: str) -> Self:
        part_id, _, size = name.partition("-")
        return cls(part_id, int(size))

    @property
    def name(self) -> str:
        return f"{self.id}-{self.size}"


class PartTally:
    """The least that an upload holds: the parts of one listing, and those added here since."""

    def __init__(self, listed: Sequence[UploadPart]) -> None:
        self._count, self._bytes = len(listed), sum(part.size for part in listed)
        self._stale_at = self._count + self._count // _LISTING_RATIO

    @property
    def stale(self) -> bool:
        """Whether it is time to list again. Listing for every part would take quadratic time."""
        return self._count >= self._stale_at

    def add(self, size: int) -> None:
        self._count += 1
        self._bytes += size

    def check_room(self, size: int, promised: int) -> None:
        """Raise unless an upload of `promised` bytes may gain a part of `size`."""
        if self._count >= MAX_UPLOAD_PARTS:
            raise InvalidRequestError(
                f"The upload has {self._count} parts, and the limit is {MAX_UPLOAD_PARTS}. "
                "Complete it, or cancel it and send larger parts.",
                "data",
            )
        # More than the file, since a part whose reply was lost is sent again.
        if (total := self._bytes + size) > (limit := 2 * promised + MAX_PART_BYTES):
            raise InvalidRequestError(
                f"With this part the upload would hold {total} bytes, and one of {promised} bytes "
                f"may hold {limit}. Complete it, or cancel it and create one of the right size.",
                "data",
            )


def choose_parts(
    held: Sequence[UploadPart], part_ids: Sequence[str], promised: int
) -> list[UploadPart]:
    """Return the parts that `part_ids` name, in that order, or raise if they are not the file."""
    by_id, chosen = {part.id: part for part in held}, dict[str, UploadPart]()
    for at, part_id in enumerate(part_ids):
        param = f"part_ids[{at}]"
        if part_id in chosen:  # or a file could be far larger than what the quota has counted
            raise InvalidRequestError(
                f"{param}: {part_id} is listed twice. List each part once. {_KEPT}", param
            )
        if part_id not in by_id:
            raise InvalidRequestError(
                f"{param}: {part_id[:100]!r} is not a part of this upload. Use the ids that "
                f"adding its parts returned. {_KEPT}",
                param,
            )
        chosen[part_id] = by_id[part_id]
    if (total := sum(part.size for part in chosen.values())) != promised:
        raise InvalidRequestError(
            f"part_ids: these parts hold {total} bytes, and the upload was created for {promised}. "
            f"They are {len(chosen)} of its {len(held)}. {_KEPT}",
            "part_ids",
        )
    return list(chosen.values())


def in_groups(parts: Sequence[UploadPart]) -> Iterator[list[UploadPart]]:
    """Yield the parts in order, a bounded number and size at a time."""
    group, size = list[UploadPart](), 0
    for part in parts:
        if len(group) == _GROUP_PARTS or size + part.size > _GROUP_BYTES:
            yield group
            group, size = [], 0
        group.append(part)
        size += part.size
    yield group


class JoinedFile:
    """A file that is written from parts and hashed in one pass, off the event loop."""

    def __init__(self, path: Path, md5: str | None) -> None:
        """`md5` is what the content must have, in hex, if the client gave one."""
        self._path = path
        self._expected = md5
        self._sha256 = hashlib.sha256()
        self._md5 = hashlib.md5(usedforsecurity=False)

    async def extend(self, parts: Sequence[Path]) -> None:
        await asyncio.to_thread(self._path.touch)
        for part in parts:
            offset = 0
            while await asyncio.to_thread(self._append, part, offset) == _STEP_BYTES:
                offset += _STEP_BYTES

    def finish(self) -> StoredFile:
        """Return the file, or raise if its MD5 is not the one expected."""
        if self._expected not in (None, found := self._md5.hexdigest()):
            raise InvalidRequestError(
                f"md5 is {self._expected}, and that of these parts is {found}. Check the order of "
                f"part_ids, and send again any part that was damaged. {_KEPT}",
                "md5",
            )
        return StoredFile(self._path, self._sha256.hexdigest())

    def _append(self, part: Path, offset: int) -> int:
        # It opens both each time, so that a cancelled request closes nothing under this thread.
        with part.open("rb") as source, self._path.open("ab") as target:
            source.seek(offset)
            target.write(block := source.read(_STEP_BYTES))
        self._sha256.update(block)
        if self._expected:
            self._md5.update(block)
        return len(block)
