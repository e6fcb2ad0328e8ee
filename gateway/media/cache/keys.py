"""Build cache keys, and serialise the results that are stored under them.

A key covers a job's name, its arguments, its output version, the versions of the libraries that
shape its output, and whose it is. It covers nothing else, so a release keeps every entry that is
still right.
"""

import hashlib
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from pydantic import BaseModel

from gateway.families.base import Family

T = TypeVar("T")


class JobVersion(NamedTuple):
    """What decides a job's output, apart from its arguments."""

    output: int
    libraries: tuple[str, ...] = ()  # distribution names


_IMAGING = ("pillow", "pillow-heif", "numpy")
# One version for the jobs that share the readers of documents.
_DOCUMENTS = JobVersion(
    3, (*_IMAGING, "pypdfium2", "charset-normalizer", "firecrawl-anydoc", "lxml", "xlrd")
)
# Raise a job's number whenever the same arguments may give another result, note or file, or a
# refusal. tests/media/test_cache_keys.py fails when the code behind these jobs changes.
JOB_VERSIONS = {
    "probe": JobVersion(3, (*_IMAGING, "av", "firecrawl-anydoc", "lxml")),
    "index_video": JobVersion(1, (*_IMAGING, "av")),
    "scan_segment": JobVersion(1, (*_IMAGING, "av")),
    "analyse_video": JobVersion(5, (*_IMAGING, "av", "decord2")),
    "analyse_sequence": JobVersion(5, _IMAGING),
    "analyse_audio": JobVersion(3, ("av", "numpy")),
    "analyse_text": JobVersion(4, ("charset-normalizer",)),
    "analyse_document": _DOCUMENTS,
    "analyse_page": _DOCUMENTS,
    "count_pages": _DOCUMENTS,
    "split_text": JobVersion(1),
    "align_words": JobVersion(1, ("torch", "transformers", "librosa")),
    "render_media": JobVersion(2, (*_IMAGING, "av", "pypdfium2", "soundfile")),
    "draw_thumbnails": JobVersion(1, ("pillow",)),
    # That test does not watch these: raise one when its prompt or its reply's clean-up changes.
    "transcribe": JobVersion(2),
    "read_page": JobVersion(1),
}


def key_for(name: str, *args: object) -> str:
    """Return the key of the job `name`, which must be in `JOB_VERSIONS`, for these arguments."""
    job, installed = JOB_VERSIONS[name], library_versions()
    libraries = [installed[library] for library in job.libraries]
    return hashlib.sha256(encode((name, job.output, libraries, args))).hexdigest()


def in_scope(key: str, scope: str) -> str:
    """Return the key as one scope's own, since a hit shows that the content was sent before."""
    return hashlib.sha256(encode((scope, key))).hexdigest() if scope else key


@cache
def library_versions() -> dict[str, str]:
    """Return the version of each library that a job names. The first call reads files."""
    libraries = {library for job in JOB_VERSIONS.values() for library in job.libraries}
    return {library: _installed_version(library) for library in libraries}


def encode(value: object) -> bytes:
    """Serialise a job's arguments or result, without the paths in them."""
    return msgspec.msgpack.encode(value, enc_hook=_to_builtin)


def decode(data: bytes, kind: type[T], file: Path) -> T:
    """Deserialise a result. Every path in it becomes `file`, the job's one output file."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, __: file)


def is_decodable(data: bytes, kind: type[object]) -> bool:
    """Return False for a stored result whose type has changed since it was written."""
    try:
        decode(data, kind, Path())
    except msgspec.DecodeError:
        return False
    return True


def _to_builtin(value: object) -> object:
    if isinstance(value, Path):  # differs in every request, and always has a digest beside it
        return ""
    if isinstance(value, Family):
        return value.name
    if isinstance(value, BaseModel):
        return dict(value)
    raise NotImplementedError(type(value))


def _installed_version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:  # an optional one
        return ""
