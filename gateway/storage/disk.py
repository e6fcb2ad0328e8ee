"""The file operations that the store is made of. Every call blocks."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

BLOCK_BYTES = 4096  # a small file still takes this much
ABANDONED_S = 86400


def size_on_disk(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def names_in(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    """Return the names in a folder that match, in order. A missing folder has none."""
    try:
        return sorted(filter(pattern.fullmatch, os.listdir(folder)))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_in(folder: Path) -> dict[str, os.stat_result]:
    """Return a folder's files by name, or those found before another process deleted it."""
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as files:
        for file in files:
            with suppress(FileNotFoundError):
                found[file.name] = file.stat()
    return found


def stat_of(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_abandoned(path: Path) -> bool:
    """Return whether nothing has changed in a folder for so long that nobody is writing it."""
    try:
        return time.time() - path.stat().st_mtime > ABANDONED_S
    except OSError:
        return False


def link_or_copy(target: Path, *sources: Path) -> None:
    """Link to the first of these equal files that allows it, or else copy the last."""
    for source in sources:
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copyfile(sources[-1], target)


def move_unless_taken(source: Path, target: Path) -> bool:
    """Give a file the name `target`, unless another has it. Return whether it got it."""
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    except OSError:  # the disk has no links, so the check and the move are two steps
        if target.exists():
            return False
        source.rename(target)
    return True


def drop_if_unused(shared: Path) -> None:
    """Delete a file if this is its only link."""
    with suppress(OSError):
        if shared.stat().st_nlink == 1:
            shared.unlink()


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
