"""List a folder's files. Each entry is listed, perhaps with a fault, or skipped for a reason."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gateway.cli.client import name_as_text
from gateway.core.errors import ConfigError

# What Windows, macOS, Office and file servers leave in folders, without a leading dot.
_SYSTEM = re.compile(
    r"(eh)?thumbs\.db|desktop\.ini|\$recycle\.bin|system volume information"
    r"|__macosx|icon\r|~\$.*|@eadir|lost\+found",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class FolderFile:
    name: str  # its path within the folder, as its row gives it
    path: Path
    size: int = 0
    stamp: str = ""
    fault: str | None = None  # why it cannot be asked about


@dataclass
class FolderListing:
    files: list[FolderFile] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason


def stamp_of(status: os.stat_result) -> str:
    """Return a value that changes with a file's content, even if its mtime is then put back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def unreadable(error: OSError) -> str:
    return f"It cannot be read: {error.strerror}."


def list_folder(root: Path, is_own: Callable[[Path], bool]) -> FolderListing:
    """Return the files at every depth, by name. `is_own` tells the command's own from the rest."""
    listing, folders = FolderListing(), [root]
    while folders:
        try:
            paths = list((folder := folders.pop()).iterdir())
        except OSError as error:
            if folder == root:
                raise ConfigError(f"cannot list the folder {root}: {error.strerror}") from None
            name = f"{_name(folder, root)}/"
            listing.files.append(FolderFile(name, folder, fault=unreadable(error)))
            continue
        for path in paths:
            name = _name(path, root)
            try:
                if reason := _reason_to_skip(path, is_own):
                    listing.skipped[reason].append(name)
                elif stat.S_ISDIR((status := path.stat()).st_mode):
                    folders.append(path)
                else:
                    size, stamp = status.st_size, stamp_of(status)
                    listing.files.append(FolderFile(name, path, size, stamp, _fault(status)))
            except OSError as error:
                listing.files.append(FolderFile(name, path, fault=unreadable(error)))
    listing.files.sort(key=lambda file: file.name)
    return listing


def _reason_to_skip(path: Path, is_own: Callable[[Path], bool]) -> str | None:
    if is_own(path):
        return "written by this command"
    if path.name.startswith(".") or _SYSTEM.fullmatch(path.name):
        return "hidden, or the system's own"
    if path.is_symlink() and path.is_dir():  # it may loop, or lead to far more than was meant
        return "linked to a folder"
    return None


def _fault(status: os.stat_result) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return "It is a pipe, socket or device, and not a file."
    return None if status.st_size else "The file is empty."


def _name(path: Path, root: Path) -> str:
    return name_as_text(path.relative_to(root).as_posix())
