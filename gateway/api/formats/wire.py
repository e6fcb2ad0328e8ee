"""What every format shares: server-sent events, errors and lists."""

import msgspec

from gateway.chat.request import Json
from gateway.errors import GatewayError

DONE = b"data: [DONE]\n\n"


def sse(data: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def error_body(status: int, code: str, message: str, param: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    kind = "rate_limit_error" if status == 429 else kind
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def body_of(error: GatewayError) -> Json:
    return error_body(error.status, error.code, error.message, error.param)


def error_event(error: GatewayError) -> bytes:
    return sse(body_of(error)) + DONE


def page_body(entries: list[Json], limit: int) -> Json:
    """`entries` holds one more than `limit`, if there is one."""
    data = entries[:limit]
    first, last = (data[at]["id"] if data else "" for at in (0, -1))
    more = len(entries) > limit
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": more}
