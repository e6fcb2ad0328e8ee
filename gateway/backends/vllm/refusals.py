"""Read vLLM's error bodies, and what they show about the server. No I/O."""

import math
import re
from typing import Any

from gateway.backends import errors
from gateway.config.capabilities import Limits, PartialCapabilities
from gateway.core.errors import BackendBusyError, BackendError, BackendRefusedError
from gateway.planning.capabilities import Capabilities

_ITEM_LIMIT = re.compile(r"At most (\d+) (image|video|audio)\(s\)")
_TOO_LONG = re.compile(
    r"maximum context length|Input length \(\d+\) exceeds|cannot be greater than max_model_len"
    r"|longer than the maximum model length"
)
_PROMPT_TOO_LONG = re.compile(r"Input length \(\d+\) exceeds|you requested 0 output tokens")
# Of --max-num-queued-reqs and --max-num-queued-tokens.
_BUSY = ("The engine is currently busy", "The engine has reached its prefill token backlog")
_CONTEXT = re.compile(
    r"(?:This|Input length \(\d+\) exceeds) model's maximum context length (?:is |\()(\d{1,9})"
    r"|max_\w+=\d+ ?cannot be greater than max_model_len=(?:max_total_tokens=)?(\d{1,9})"
)
_AUDIO_LENGTH = re.compile(r"Audio exceeds maximum allowed duration of (\d{1,9})")
_DECODED = re.compile(
    r"(?:Request decoded media|\w+ preprocessing) exceeds VLLM_MAX_MEDIA_\w+(?:=(\d{1,15}))?"
)
_MIN_DECODED_BYTES = 32 * 1024 * 1024
_KWARGS = ("media_io_kwargs", "mm_processor_kwargs")


def error_from(status: int, body: Any) -> BackendError:
    """Return the gateway's error for a vLLM error response."""
    error = errors.error_from(status, body)
    if isinstance(error, BackendRefusedError):
        error.blames_prompt = bool(_PROMPT_TOO_LONG.search(error.message))
    elif status == 503 and error.reason.startswith(_BUSY):
        return BackendBusyError("The backend's own queue is full. Try again later.")
    return error


def capabilities_from_error(
    error: BackendError, assumed: Capabilities
) -> PartialCapabilities | None:
    return stated_capabilities(error) or lower_limit(error, assumed)


def stated_capabilities(error: BackendError) -> PartialCapabilities | None:
    """Return the capability that the error states outright, if any."""
    # Anchored, because a message can go on to quote the client's own words.
    message = error.reason
    if limit := _ITEM_LIMIT.match(message):
        return PartialCapabilities(limits=Limits.model_validate({limit[2]: int(limit[1])}))
    if re.match(r"\S+ is not a multimodal model", message):
        return PartialCapabilities(limits=Limits(image=0, video=0, audio=0))
    if re.match(r"Found more '<\w+>' placeholders", message):  # it has added its own to ours
        return PartialCapabilities(interleaves_media=True)
    if lacks_audio_extra(error):
        return PartialCapabilities(limits=Limits(audio=0))
    if re.match(r'("auto" tool choice|tool_choice=.*) requires .*--tool-call-parser', message):
        return PartialCapabilities(tool_parser=False)
    if re.match(r"thinking_token_budget .*reasoning", message):  # and not a fault in its value
        return PartialCapabilities(thinking_budget=False)
    if error.param in _KWARGS and "--trust-request-mm-kwargs" in message:
        return PartialCapabilities(request_media_kwargs=False)
    return None


def lacks_audio_extra(error: BackendError) -> bool:
    # The second is vLLM 0.20's way to say the first: we send only WAV that we wrote ourselves.
    return error.reason.startswith(
        ("Please install vllm[audio]", "Invalid or unsupported audio file")
    )


def lower_limit(error: BackendError, assumed: Capabilities) -> PartialCapabilities | None:
    """Return a limit that the error shows to be below the one that the plan assumed."""
    message = error.reason
    if found := _CONTEXT.match(message):
        return errors.smaller_context(int(found[1] or found[2]), assumed)
    if (found := _AUDIO_LENGTH.match(message)) and 0 < int(found[1]) < assumed.max_audio_s:
        return PartialCapabilities(max_audio_s=int(found[1]))
    if found := _DECODED.match(message):
        cap = int(found[1] or 0)
        if 0 < cap < (assumed.max_decoded_bytes or math.inf):
            return PartialCapabilities(max_decoded_bytes=cap)
        # The server charges more for a pixel than we do, as when it normalizes on the CPU.
        if assumed.max_decoded_bytes >= 2 * _MIN_DECODED_BYTES:
            return PartialCapabilities(max_decoded_bytes=assumed.max_decoded_bytes // 2)
    return None


def is_too_long(error: BackendError) -> bool:
    return isinstance(error, BackendRefusedError) and bool(_TOO_LONG.search(error.message))
