"""Field types and checks that several sections of the config share."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    Field,
)

MIB = 1024 * 1024
Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


def _absolute(path: Path) -> Path:
    # An empty value would otherwise mean the current folder.
    if path == Path():
        raise ValueError("write the folder's full path")
    try:
        return path.expanduser().resolve()
    except RuntimeError:
        raise ValueError("the path cannot be resolved; write it in full") from None


def _existing(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path} is not a folder; create it or correct the path")
    return path


def require_extra(module: str, extra: str) -> None:
    """Raise ValueError, with the command that installs `extra`, if `module` is missing."""
    try:
        found = find_spec(module)
    except ModuleNotFoundError:  # of a package above it
        found = None
    if found is None:
        raise ValueError(
            f"{module} is not installed; in the project's folder, run: pip install '.[{extra}]'"
        )


Folder = Annotated[Path, AfterValidator(_absolute)]
ExistingFolder = Annotated[Folder, AfterValidator(_existing)]
