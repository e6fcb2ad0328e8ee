"""Make untrusted text, such as a model's output or a file name, safe for a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Remove lone surrogates and control characters, escape among them. Tab and newline stay."""
    return _CONTROL.sub("", text)


def with_file_name(text: str, param: str, name: str) -> str:
    """Return `text` with a file's name for its part's path, and not twice in an error."""
    return re.sub(rf'{re.escape(param)}(?:: "(?:[^"\\]|\\.)*"(?=: ))?', lambda _: name, text)
