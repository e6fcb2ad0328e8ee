"""Decide which objects an s3:// URL may name. No I/O.

A key is taken as written, as the AWS CLI takes it, so `?`, `#` and spaces are part of it. Other
tools percent-encode keys, so the decoded key is a second reading, under the same rules.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from gateway.core.errors import MediaError
from gateway.core.s3_urls import split_url

MAX_KEY_BYTES = 1024  # S3's own limit
_MAX_URL_CHARS = 4 * MAX_KEY_BYTES


class ObjectName(NamedTuple):
    bucket: str
    key: str


class BucketRules:
    """The prefixes that the operator allows, less the store's own."""

    def __init__(self, allowed: Sequence[str], store_url: str | None) -> None:
        self._allowed = [_segments(ObjectName(*split_url(url))) for url in allowed]
        self._store = _loose_segments(ObjectName(*split_url(store_url))) if store_url else None

    def objects_for(self, url: str) -> list[ObjectName]:
        """Return the allowed readings of a URL, the likeliest first, or raise MediaError."""
        if not self._allowed:
            raise MediaError(
                "s3:// URLs are off, since media.fetch.allow_buckets names no bucket. "
                "Upload the file, or send a presigned https:// URL."
            )
        readings = _readings(url)
        allowed = [name for name in readings if self._is_allowed(name)]
        if not allowed or any(map(self._is_in_store, readings)):
            # One message for both, so that it does not say where the store is.
            raise MediaError(
                f"{url[:200]!r} is not among the objects that media.fetch.allow_buckets allows."
            )
        return allowed

    def _is_allowed(self, name: ObjectName) -> bool:
        return any(_starts_with(_segments(name), prefix) for prefix in self._allowed)

    def _is_in_store(self, name: ObjectName) -> bool:
        return self._store is not None and _starts_with(_loose_segments(name), self._store)


def _readings(url: str) -> list[ObjectName]:
    """Return the object as the URL writes it, and as decoded if that differs and is valid."""
    try:
        readings = [written := _parse(url)]
    except ValueError as error:
        raise MediaError(f"{url[:200]!r} cannot be read: {error}.") from None
    with suppress(ValueError):
        decoded = _parse(f"s3://{written.bucket}/{unquote(written.key, errors='strict')}")
        if decoded != written and decoded.key.count("/") == written.key.count("/"):
            readings.append(decoded)
    return readings


def _parse(url: str) -> ObjectName:
    """Return the object, or raise ValueError if a client or a server might read it as another."""
    name = ObjectName(*split_url(url[:_MAX_URL_CHARS]))
    if len(url) > _MAX_URL_CHARS or len(name.key.encode()) > MAX_KEY_BYTES:
        raise ValueError(f"a key has at most {MAX_KEY_BYTES} bytes")
    if not name.key or url.endswith("/"):
        raise ValueError("it must name one object, as in s3://videos/clip.mp4")
    if {".", ".."} & set(_loose_segments(name)):
        raise ValueError("the path may have no `.` or `..`, however it is spelled")
    return name


def _segments(name: ObjectName) -> list[str]:
    return [name.bucket, *filter(None, name.key.split("/"))]


def _loose_segments(name: ObjectName) -> list[str]:
    """Return the segments as the most lenient server would read them, for refusing only.

    A proxy may decode a path twice, and a server that keeps objects as files may ignore case.
    """
    segments = re.split(r"[/\\]", f"{name.bucket}/{unquote(name.key)}".casefold())
    return [text for segment in segments if (text := segment.strip())]


def _starts_with(segments: list[str], prefix: list[str]) -> bool:
    return segments[: len(prefix)] == prefix
