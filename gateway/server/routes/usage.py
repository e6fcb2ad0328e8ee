"""Usage by key and model."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.runtime.runtime import Runtime
from gateway.server.context import Http
from gateway.server.endpoint import ExemptRoute
from gateway.server.responder import JsonResponse
from gateway.telemetry.usage import DAY_S, TOTAL, UsageCounts, kept_days

router = APIRouter(prefix="/v1", tags=["Fleet"], route_class=ExemptRoute)
_TIME: Json = {"type": "integer", "minimum": 0}
_SINCE = "A Unix time, which is rounded down to a day in UTC"
_UNTIL = "A Unix time, which is rounded up to a day in UTC"


@router.get("/gateway/usage", operation_id="getUsage")
async def read_usage(
    http: Http,
    request: Request,
    since: Annotated[str, Query(default_factory=str, description=_SINCE, json_schema_extra=_TIME)],
    until: Annotated[str, Query(default_factory=str, description=_UNTIL, json_schema_extra=_TIME)],
) -> Response:
    """Report requests and tokens by key and model.

    A key sees only its own, unless it has `usage: all`.
    """
    runtime: Runtime = request.state.runtime
    principal, now = http.context.principal, int(time.time())
    days = _days(_unix_time(since, "since"), _unix_time(until, "until"), now)
    key = None if principal.reads_usage else principal.name
    report = await runtime.usage.read(key, (TOTAL,) if days is None else days)
    start, end = (0, now) if days is None else (days.start * DAY_S, days.stop * DAY_S)
    start = max(start, report.since)
    data = [_row(*names, counts) for names, counts in sorted(report.rows.items())]
    end = max(start, min(end, now))
    return JsonResponse({"object": "list", "since": start, "until": end, "data": data})


def _unix_time(text: str, param: str) -> int | None:
    if text and not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise InvalidRequestError(
            f"{param} must be a Unix time in whole seconds, not {text[:20]!r}.", param
        )
    return int(text) if text else None


def _days(since: int | None, until: int | None, now: int) -> range | None:
    """Return the kept days that the window touches, or None if there is no window."""
    if since is None and until is None:
        return None
    if since is not None and until is not None and until <= since:
        raise InvalidRequestError(f"until is {until}, and must be after since, {since}.", "until")
    kept = kept_days(now)
    stop = kept.stop if until is None else -(-until // DAY_S)
    return range(max(kept.start, (since or 0) // DAY_S), min(kept.stop, stop))


def _row(key: str, model: str, counts: UsageCounts) -> Json:
    details = {
        "text_tokens": counts.text,
        "image_tokens": counts.image,
        "audio_tokens": counts.audio,
        "video_tokens": counts.video,
    }
    return {
        "key": key,
        "model": model,
        "requests": counts.requests,
        "input_tokens": sum(details.values()),
        "input_tokens_details": details,
        "output_tokens": counts.output,
    }
