"""Decode the body that creates a batch. No I/O."""

from dataclasses import dataclass
from typing import Any

from gateway.config.jobs import JobSettings
from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.base import WireFormat
from gateway.formats.chat.format import ChatFormat
from gateway.formats.completions.format import CompletionsFormat
from gateway.formats.fields import integer, one_of, optional, parse_object, required
from gateway.formats.responses.format import ResponsesFormat

ENDPOINTS: dict[str, WireFormat[Any]] = {
    "/v1/chat/completions": ChatFormat(),
    "/v1/responses": ResponsesFormat(),
    "/v1/completions": CompletionsFormat(),
}
MAX_PAIRS, MAX_KEY, MAX_VALUE = 16, 64, 512  # of metadata, as at OpenAI
_FIELDS = ("input_file_id", "endpoint", "completion_window", "metadata", "output_expires_after")


@dataclass(frozen=True)
class BatchRequest:
    echo: Json  # the fields that the batch's object repeats
    output_ttl_s: int | None


def decode_batch(body: bytes, settings: JobSettings, ttl_s: int) -> BatchRequest:
    fields = parse_object(body, [])
    if unknown := next((name[:100] for name in fields if name not in _FIELDS), None):
        raise InvalidRequestError(
            f"{unknown!r} is not a field of a batch. Use: {', '.join(_FIELDS)}.", unknown
        )
    windows = settings.completion_windows
    try:
        window = one_of(fields.get("completion_window"), windows, "completion_window")
    except InvalidRequestError as error:
        message = f"{error.message} The operator can allow more (jobs.completion_windows)."
        raise InvalidRequestError(message, error.param) from None
    echo = {
        "input_file_id": required(fields.get("input_file_id"), str, "input_file_id"),
        "endpoint": one_of(fields.get("endpoint"), ENDPOINTS, "endpoint"),
        "completion_window": window,
        "metadata": _metadata(optional(fields.get("metadata"), dict, "metadata")),
    }
    expiry = optional(fields.get("output_expires_after"), dict, "output_expires_after")
    return BatchRequest(echo, None if expiry is None else _output_ttl_s(expiry, ttl_s))


def _metadata(given: Json | None) -> Json | None:
    pairs = (given or {}).items()
    if len(pairs) > MAX_PAIRS or not all(
        len(key) <= MAX_KEY and isinstance(value, str) and len(value) <= MAX_VALUE
        for key, value in pairs
    ):
        raise InvalidRequestError(
            f"metadata may have {MAX_PAIRS} keys of up to {MAX_KEY} characters, each with a string "
            f"of up to {MAX_VALUE}.",
            "metadata",
        )
    return given


def _output_ttl_s(expiry: Json, most_s: int) -> int:
    one_of(expiry.get("anchor", "created_at"), ["created_at"], "output_expires_after.anchor")
    param = "output_expires_after.seconds"
    seconds = required(integer(expiry.get("seconds"), param), int, param)
    if not 0 < seconds <= most_s:
        raise InvalidRequestError(
            f"{param} is {seconds}, and must be from 1 to {most_s} (store.ttl_s).", param
        )
    return seconds
