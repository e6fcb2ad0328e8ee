"""The Batch API."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from gateway.core.errors import BodyTooLargeError
from gateway.formats.base import INLINE_BYTES
from gateway.jobs.batch_request import decode_batch
from gateway.jobs.batches import BatchStore
from gateway.server.body import read_json
from gateway.server.context import Http
from gateway.server.endpoint import LimitedRoute, PollingRoute
from gateway.server.paging import PageQuery, page_body, page_query
from gateway.server.responder import JsonResponse

DEFAULT_PAGE, MAX_PAGE = 20, 100
router = APIRouter(prefix="/v1/batches", tags=["Batches"], route_class=LimitedRoute)
polling = APIRouter(prefix=router.prefix, tags=router.tags, route_class=PollingRoute)


async def _batches(http: Http) -> BatchStore:
    return BatchStore(http.services.store, http.context)


Batches = Annotated[BatchStore, Depends(_batches)]


@router.post("", operation_id="createBatch")
async def create_batch(http: Http, batches: Batches) -> Response:
    """Run each line of an uploaded JSONL file as a request, when backends are idle."""
    if not isinstance(body := await read_json(http), bytes):
        raise BodyTooLargeError(
            f"The body is over {INLINE_BYTES} bytes. Upload the requests to /v1/files, and give "
            "that file's id as input_file_id."
        )
    settings = http.services.settings
    request = decode_batch(body, settings.jobs, settings.store.ttl_s)
    job, batch = await batches.create(request, settings.jobs)
    await http.jobs.submit(job)
    return JsonResponse(batch)


@polling.get("", operation_id="listBatches")
async def list_batches(
    batches: Batches, query: Annotated[PageQuery, Depends(page_query(DEFAULT_PAGE, MAX_PAGE))]
) -> Response:
    """List this key's batches."""
    found = await batches.page(query.limit + 1, query.after, newest_first=query.newest_first)
    return JsonResponse(page_body(found, query.limit))


@polling.get("/{batch_id}", operation_id="getBatch")
async def retrieve_batch(batches: Batches, batch_id: str) -> Response:
    """Describe a batch, with its progress."""
    return JsonResponse(await batches.describe(batch_id))


@polling.post("/{batch_id}/cancel", operation_id="cancelBatch")
async def cancel_batch(http: Http, batches: Batches, batch_id: str) -> Response:
    """Cancel a batch. It keeps the results that it has."""
    job, batch = await batches.cancel(batch_id)
    if job:
        http.jobs.notice_cancelled(job)
    return JsonResponse(batch)


routes = [*router.routes, *polling.routes]
