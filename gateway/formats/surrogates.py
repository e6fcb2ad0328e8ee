"""Replace lone surrogates, which no tokenizer takes, by U+FFFD.

A client that cuts UTF-16 text to a length can leave half of an emoji. That half stays in its
history, so refusing it would end the conversation for good.
"""

import re

from gateway.formats.repairs import Repair

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
# The first two are matched to step over them: an escaped backslash starts no escape.
_ESCAPE = re.compile(rb"\\\\|%b%b|%b" % (_HIGH, _LOW, _HALF.pattern))
_RAW_RUN = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf](?:\xed[\xa0-\xbf][\x80-\xbf])*+")


def replace_escaped_surrogates(json_text: bytes, repairs: list[Repair]) -> bytes:
    """Return JSON text without the escapes of lone surrogates. Adds to `repairs` if it had any."""
    if not _HALF.search(json_text):
        return json_text
    fixed = _ESCAPE.sub(lambda found: rb"\ufffd" if len(found[0]) == 6 else found[0], json_text)
    if fixed != json_text and "lone_surrogate" not in repairs:
        repairs.append("lone_surrogate")
    return fixed


def replace_raw_surrogates(text: bytes, repairs: list[Repair]) -> bytes:
    """Return CESU-8 as UTF-8, with each pair as its character. Adds to `repairs` for a lone one."""

    def as_utf8(run: re.Match[bytes]) -> bytes:
        units = run[0].decode(errors="surrogatepass").encode("utf-16", "surrogatepass")
        characters = units.decode("utf-16", "replace")
        if "\ufffd" in characters and "lone_surrogate" not in repairs:
            repairs.append("lone_surrogate")
        return characters.encode()

    return _RAW_RUN.sub(as_utf8, text)
