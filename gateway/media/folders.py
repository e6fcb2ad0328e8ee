"""Read file:// URLs, which may name only files inside the operator's folders. Runs in a worker."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from gateway.core.errors import MediaError
from gateway.core.media import StoredFile
from gateway.media.files import hash_file

_BLOCK_BYTES = 1024 * 1024


def locate(url: str, folders: Sequence[Path]) -> tuple[Path, int]:
    """Return the real path and size of a file URL's target, which must be inside `folders`."""
    if not folders:
        raise MediaError(
            "file:// URLs are off, since media.fetch.allow_folders names no folder. "
            "Send the file as data:TYPE;base64,DATA."
        )
    host, slash, rest = url[len("file://") :].partition("/")
    if host.lower() not in ("", "localhost") or not slash:
        raise MediaError("Write a file URL with a full path, like file:///videos/clip.mp4.")
    try:
        path = Path("/", unquote(rest, errors="surrogateescape")).resolve(strict=True)
        status = path.stat()
    except (OSError, ValueError, RuntimeError):
        raise _unreadable_error() from None
    if not stat.S_ISREG(status.st_mode) or not any(path.is_relative_to(f) for f in folders):
        raise _unreadable_error()
    return path, status.st_size


def copy_in(path: Path, size: int, out: Path) -> StoredFile:
    """Copy a located file to `out`, so that a later change cannot be cached as its content."""
    try:
        descriptor = _open_without_links(path)
    except OSError:
        raise _unreadable_error() from None
    with os.fdopen(descriptor, "rb") as source, out.open("wb") as copy:
        while size and (block := source.read(min(size, _BLOCK_BYTES))):
            size -= copy.write(block)
    return hash_file(out)


def _open_without_links(path: Path) -> int:
    """Open a resolved path, refusing links: any link was put there after the check."""
    # O_PATH lets us pass through a folder that we may not list.
    folder_flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(path.anchor, folder_flags)
    try:
        for name in path.parts[1:-1]:
            parent, folder = folder, os.open(name, folder_flags, dir_fd=folder)
            os.close(parent)
        return os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    finally:
        os.close(folder)


def _unreadable_error() -> MediaError:
    # One message for every cause, so that it says nothing of what exists outside the folders.
    return MediaError("The URL names no readable file inside media.fetch.allow_folders.")
