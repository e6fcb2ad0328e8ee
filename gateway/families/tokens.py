"""Estimate the tokens in a text, with no tokenizer. Both estimators are tuned to Tekken.

A prompt's estimate runs on the event loop, so it only counts bytes. A file's runs in a worker, and
is closer.
"""

import math
import re
from collections.abc import Sequence

import msgspec

from gateway.core.request import Message
from gateway.families.template import template_message

_DIGITS = b"0123456789"
_PUNCTUATION = bytes(byte for byte in range(33, 127) if not chr(byte).isalnum())


def estimate_message_tokens(messages: Sequence[Message]) -> int:
    """Estimate a conversation's text."""
    written = [template_message(message) for message in messages]
    return estimate_prompt_tokens(msgspec.json.encode([written, None]))


def estimate_prompt_tokens(encoded: bytes) -> int:
    """Estimate from bytes: four a token is right for prose, and each digit is a token."""
    digits = len(encoded) - len(encoded.translate(None, _DIGITS))
    marks = len(encoded) - len(encoded.translate(None, _PUNCTUATION))
    return math.ceil(len(encoded) / 4 + 0.95 * digits + 0.15 * marks)


# Tekken has a token for each digit and most words. A count of bytes misses tables by half.
_TOKEN = re.compile(
    r"[A-Za-z]{1,7}|\d| (?=\d)|[!-/:-@\[-`{-~]{1,2}|\s{2,16}|\n"
    r"|[\u0370-\u06ff]{1,3}|[\u0900-\u0e7f]{1,2}|\S"  # Greek to Arabic, Indic and Thai, the rest
)


def estimate_text_tokens(text: str) -> int:
    """Estimate by splitting the text much as the tokenizer would."""
    return sum(1 for _ in _TOKEN.finditer(text))
