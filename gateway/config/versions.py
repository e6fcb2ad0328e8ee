"""The vLLM releases in which the things that the gateway depends on first appear."""

import re

Version = tuple[int, int]

NEMOTRON_PARSER = (0, 19)  # the oldest release in which we have seen it
OMNI = THINKING_BUDGET = (0, 20)
TRUST_FLAG = (0, 31)
DECODED_CAP = (0, 33)
_UNTAGGED = (0, 1)  # what a build from source calls itself


def parse_version(text: str) -> Version | None:
    """Return (major, minor), or None if `text` names no release."""
    numbers = re.match(r"v?(\d{1,4})\.(\d{1,4})", text)
    version = (int(numbers[1]), int(numbers[2])) if numbers else None
    return version if version and version > _UNTAGGED else None
