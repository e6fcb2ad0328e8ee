"""Stored responses, and the count of a response's input. Creating one is an inference route."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from gateway.core.errors import InvalidRequestError
from gateway.formats.responses.store import ResponseStore
from gateway.jobs.background import cancel_background, check_cancelled
from gateway.server.context import Http
from gateway.server.endpoint import LimitedRoute, PollingRoute, RawRoute
from gateway.server.paging import PageQuery, page_body, page_query
from gateway.server.responder import JsonResponse
from gateway.server.routes.inference import FORMATS, count

DEFAULT_PAGE, MAX_PAGE = 20, 100
router = APIRouter(prefix="/v1/responses", tags=["Responses"], route_class=LimitedRoute)
polling = APIRouter(prefix=router.prefix, tags=router.tags, route_class=PollingRoute)
router.routes.append(
    RawRoute(
        f"{router.prefix}/input_tokens",
        partial(count, FORMATS[router.prefix], object="response.input_tokens"),
        runs_model=False,
        operation_id="countInputTokens",
        tags=["Responses"],
        description="Count the tokens of a response's input, with its media. No model runs.",
    )
)


async def _responses(http: Http) -> ResponseStore:
    return ResponseStore(http.services.store, http.context)


Responses = Annotated[ResponseStore, Depends(_responses)]


@polling.get("/{response_id}", operation_id="getResponse")
async def retrieve_response(
    responses: Responses,
    response_id: str,
    stream: Annotated[str, Query(include_in_schema=False)] = "",
) -> Response:
    """Return a stored response, or the state of a background one."""
    if stream == "true":
        raise InvalidRequestError("A stored response cannot be streamed again.", "stream")
    return JsonResponse(await responses.describe(response_id))


@polling.post("/{response_id}/cancel", operation_id="cancelResponse")
async def cancel_response(http: Http, responses: Responses, response_id: str) -> Response:
    """Cancel a background response."""
    if job := await cancel_background(http.services.store, http.context, response_id):
        http.jobs.notice_cancelled(job)
    return JsonResponse(check_cancelled(await responses.describe(response_id)))


@router.delete("/{response_id}", operation_id="deleteResponse")
async def delete_response(responses: Responses, response_id: str) -> Response:
    """Delete a stored response. Those that continued it stay complete."""
    await responses.delete(response_id)
    return JsonResponse({"id": response_id, "object": "response", "deleted": True})


@router.get("/{response_id}/input_items", operation_id="listInputItems")
async def list_input_items(
    responses: Responses,
    response_id: str,
    query: Annotated[PageQuery, Depends(page_query(DEFAULT_PAGE, MAX_PAGE))],
) -> Response:
    """List the conversation that a response answered."""
    items = await responses.input_items(response_id)
    items = items[::-1] if query.newest_first else items
    ids = [None, *(item["id"] for item in items)]
    if query.after not in ids:
        raise InvalidRequestError("after names no item of this response.", "after")
    start = len(ids) - 1 - ids[::-1].index(query.after)  # the last, if a reference repeated an item
    return JsonResponse(page_body(items[start : start + query.limit + 1], query.limit))


routes = [*router.routes, *polling.routes]
