"""Every error that the gateway raises on purpose.

ConfigError                     the operator's fault; stops start-up
NvdecError                      the GPU cannot decode a video, so software does
GatewayError                    becomes an OpenAI error body
    InvalidRequestError         400, the client's fault
        MediaError              a part cannot be fetched or decoded
            EmptyClipError      start_s, end_s or pages select nothing
        MediaLimitError         too many items, or one too large
            CallLimitError      reading it in parts takes too many model calls
            TextTooLargeError   413, a text file is too large even to be read
        ContextError            the prompt cannot be made to fit
        UnknownModelError       404
        UnknownFileError        404
        UnknownUploadError      404
        UnknownResponseError    404
        UnknownBatchError       404
        UnknownPreviousError    previous_response_id names nothing
        UnknownRouteError       404, or 405 for a method
        SlowBodyError           408
        BodyTooLargeError       413
        QuotaError              413, the store is full
    KeyRefusedError             401, the API key is missing or unknown
    ForbiddenError              403, the key may not use this route
        ModelForbiddenError     nor this model
        SiteForbiddenError      there is no key, and another site or host is asking
    RateLimitError              429, the key is over one of its limits, or the address is guessing
    BackendError                502, another backend may do better
        BackendDownError        503, no connection; the backend is marked down
        BackendTimeoutError     504
        BackendBusyError        503, its own queue is full; not a fault
        BackendInternalError    it answered 500
        BackendKeyError         it refused our api_key
        DegenerateOutputError   the model's output is one token over and over
        ToolChoiceError         the model made no call, though tool_choice demands one
        BackendRefusedError     the backend answered with an error status
    UnavailableError            503, worth retrying
        BusyError               429, every backend is full and so is the queue
        StoppingError           the gateway is shutting down
    DeadlineError               504
    DiskFullError               507
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

E = TypeVar("E", bound=BaseException)
FallbackReason = Literal[
    "unsupported", "too_large", "out_of_memory", "decode_error", "gpu_error", "busy"
]


class ConfigError(Exception):
    """The config is invalid. This stops start-up, or refuses a reload."""


class NvdecError(Exception):
    """The GPU cannot decode a video. No client sees this, since software then decodes it."""

    def __init__(self, reason: FallbackReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


class GatewayError(Exception):
    """An error for the client, with an HTTP status, a code and the parameter at fault."""

    status = 500
    code = "internal_error"
    retry_after_s: float | None = 2  # for a 429 or a 503; None if waiting cannot help

    def __init__(self, message: str, param: str | None = None) -> None:
        # Both go to Exception so that the error survives the trip back from a worker process.
        super().__init__(message, param)
        self.message = message
        self.param = param

    def __str__(self) -> str:
        return self.message


class InvalidRequestError(GatewayError):
    status = 400
    code = "invalid_request"


class MediaError(InvalidRequestError):
    code = "invalid_media"


class EmptyClipError(MediaError):
    pass


class MediaLimitError(InvalidRequestError):
    code = "media_limit_exceeded"


class CallLimitError(MediaLimitError):
    pass


class TextTooLargeError(MediaLimitError):
    status = 413


class ContextError(InvalidRequestError):
    code = "context_length_exceeded"

    def __init__(
        self, message: str, param: str | None = None, *, tokens: int = 0, limit: int = 0
    ) -> None:
        """`tokens` is the prompt's length, perhaps estimated. Both are 0 if they are unknown."""
        super().__init__(message, param)
        self.tokens, self.limit = tokens, limit


class UnknownModelError(InvalidRequestError):
    status = 404
    code = "model_not_found"


class UnknownFileError(InvalidRequestError):
    status = 404
    code = "file_not_found"


class UnknownUploadError(InvalidRequestError):
    status = 404
    code = "upload_not_found"


class UnknownResponseError(InvalidRequestError):
    status = 404
    code = "response_not_found"


class UnknownBatchError(InvalidRequestError):
    status = 404
    code = "batch_not_found"


class UnknownPreviousError(InvalidRequestError):
    code = "previous_response_not_found"


class UnknownRouteError(InvalidRequestError):
    status = 404
    code = "unknown_route"


class SlowBodyError(InvalidRequestError):
    status = 408
    code = "body_timeout"


class BodyTooLargeError(InvalidRequestError):
    status = 413
    code = "body_too_large"


class QuotaError(InvalidRequestError):
    status = 413
    code = "storage_quota_exceeded"


class KeyRefusedError(GatewayError):
    status = 401
    code = "invalid_api_key"


class ForbiddenError(GatewayError):
    status = 403
    code = "permission_denied"


class ModelForbiddenError(ForbiddenError):
    code = "model_not_allowed"


class SiteForbiddenError(ForbiddenError):
    code = "origin_not_allowed"


class RateLimitError(GatewayError):
    status = 429
    code = "rate_limit_exceeded"


class BackendError(GatewayError):
    """A call to a backend failed, and another backend may do better."""

    status = 502
    code = "backend_error"
    said: str | None = None  # the server's own message, if it gave one

    @property
    def reason(self) -> str:
        """The server's message, or else ours."""
        return self.said or self.message


class BackendDownError(BackendError):
    status = 503
    code = "backend_unreachable"


class BackendTimeoutError(BackendError):
    status = 504
    code = "backend_timeout"


class BackendBusyError(BackendError):
    status = 503
    code = "unavailable"


class BackendInternalError(BackendError):
    pass


class BackendKeyError(BackendError):
    unsafe = ""  # the server's message, which may quote the key, so only its owner may see it


class DegenerateOutputError(BackendError):
    code = "degenerate_output"


class ToolChoiceError(BackendError):
    code = "tool_choice_unmet"


class BackendRefusedError(BackendError):
    code = "backend_refused"
    anywhere = True  # any other backend would refuse the request too
    blames_prompt = False  # the prompt is too long by itself, whatever max_tokens is

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message, param)
        self.status = status


class UnavailableError(GatewayError):
    status = 503
    code = "unavailable"


class BusyError(UnavailableError):
    status = 429
    code = "queue_full"


class StoppingError(UnavailableError):
    code = "shutting_down"


class DeadlineError(GatewayError):
    status = 504
    code = "deadline_exceeded"


class DiskFullError(GatewayError):
    status = 507
    code = "insufficient_storage"


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` means that a disk, or the user's quota on it, is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def error_param(param: str) -> Iterator[None]:
    """Make errors in the block name the part of the request that they are about."""
    try:
        yield
    except GatewayError as error:
        if error.param is not None:
            raise
        raise type(error)(f"{param}: {error.message}", param) from None


def drop_traceback(error: E) -> E:
    """Remove an error's traceback and causes, and return it.

    Call it on an error that outlives its `except`. Its frames refer to whatever keeps it, and that
    cycle would hold the request until the next full garbage collection.
    """
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return error
