"""A quick estimate of a prompt's text, for when there is no time to tokenize it."""

import math

_DIGITS = b"0123456789"
_PUNCTUATION = bytes(byte for byte in range(33, 127) if not chr(byte).isalnum())


def estimate_prompt(encoded: bytes) -> int:
    """Four bytes a token is right for prose. Tekken has a token for each digit."""
    digits = len(encoded) - len(encoded.translate(None, _DIGITS))
    marks = len(encoded) - len(encoded.translate(None, _PUNCTUATION))
    return math.ceil(len(encoded) / 4 + 0.95 * digits + 0.15 * marks)
