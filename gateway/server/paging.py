"""Lists that come a page at a time, as OpenAI's SDKs read them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json


@dataclass(frozen=True)
class PageQuery:
    limit: int
    after: str | None  # the id to go on from
    newest_first: bool


def page_query(default: int, most: int) -> Callable[..., Awaitable[PageQuery]]:
    """Return a FastAPI dependency that reads `limit`, `after` and `order`."""
    limits: Json = {"type": "integer", "minimum": 1, "maximum": most, "default": default}
    orders: Json = {"enum": ["asc", "desc"], "default": "desc"}

    # Read as text, so that an empty value is the default and a bad one gets our own 400.
    # A plain default of "" would replace the one in the schema.
    async def read(
        limit: Annotated[str, Query(default_factory=str, json_schema_extra=limits)],
        after: Annotated[str, Query(default_factory=str, description="The last id seen")],
        order: Annotated[str, Query(default_factory=str, json_schema_extra=orders)],
    ) -> PageQuery:
        limit, order = limit or str(default), order or "desc"
        if not (limit.isascii() and limit.isdigit() and len(limit) < 9 and 0 < int(limit) <= most):
            raise InvalidRequestError(
                f"limit must be from 1 to {most}, not {limit[:20]!r}.", "limit"
            )
        if order not in ("asc", "desc"):
            raise InvalidRequestError(f"order must be asc or desc, not {order[:20]!r}.", "order")
        return PageQuery(int(limit), after or None, order == "desc")

    return read


def page_body(entries: list[Json], limit: int) -> Json:
    """Return a list object. `entries` holds one more than `limit`, if there is one."""
    data = entries[:limit]
    first, last = (data[at]["id"] if data else "" for at in (0, -1))
    more = len(entries) > limit
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": more}
