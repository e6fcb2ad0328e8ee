"""Split s3:// URLs. No I/O."""

import re

_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def split_url(url: str) -> tuple[str, str]:
    """Return the bucket and the path of an s3:// URL, or raise ValueError.

    The path is taken as written, as the AWS CLI takes it, less one slash at its end.
    """
    scheme, _, rest = url.partition("://")
    bucket, _, path = rest.partition("/")
    if scheme.lower() != "s3" or not _BUCKET.fullmatch(bucket):
        raise ValueError("write s3://bucket/path, with no host, port or credentials")
    segments = path.removesuffix("/").split("/") if path else []
    if _CONTROL.search(path) or any(segment in ("", ".", "..") for segment in segments):
        raise ValueError("the path may have no control character, `//`, `.` or `..`")
    return bucket, "/".join(segments)
