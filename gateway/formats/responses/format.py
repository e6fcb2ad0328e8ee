"""The wire format of POST /v1/responses, which continues and saves stored responses."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec

from gateway.core.context import RequestContext
from gateway.core.errors import BodyTooLargeError, GatewayError
from gateway.core.events import Chunk
from gateway.core.request import Json, Media, Request
from gateway.formats.base import INLINE_BYTES, FormatServices, WireFormat
from gateway.formats.in_worker import decode_in_worker
from gateway.formats.responses.decode import (
    ResponsesRequest,
    decode_responses,
    request_for,
    text_chars,
)
from gateway.formats.responses.encode import ResponseEncoder
from gateway.formats.responses.items import check_items, media_in
from gateway.formats.responses.settings import sampling_echo
from gateway.formats.responses.store import Conversation, ResponseStore, listed_items
from gateway.formats.responses.tool_names import ToolNames
from gateway.storage.entries import FoundEntry
from gateway.storage.outage import through_outage
from gateway.storage.store import new_id
from gateway.workers.offload import offload, pickled


class ResponsesFormat(WireFormat[ResponsesRequest]):
    def __init__(self, job: FoundEntry | None = None) -> None:
        """`job` is that of the one background response that this is to run."""
        self._job = job

    def decode(self, body: bytes, max_text_bytes: int) -> ResponsesRequest:
        return decode_responses(body, max_text_bytes)

    async def start(
        self, decoded: ResponsesRequest, services: FormatServices, context: RequestContext
    ) -> tuple[Request, "_SavingEncoder"]:
        store = ResponseStore(services.store, context)
        conversation = await _conversation(decoded, store)
        if conversation.options is not None:  # a copy, since building the request takes it apart
            options = await offload(conversation.text_bytes, copy.deepcopy, conversation.options)
            decoded = replace(decoded, settings=decoded.settings | {"gateway": options})
        request, names = await _request(decoded, conversation, services, context)
        encoder = _SavingEncoder(request, names, decoded, conversation, store, context, self._job)
        return request, encoder

    async def accept(
        self, decoded: ResponsesRequest, services: FormatServices, context: RequestContext
    ) -> tuple[Request, Json]:
        """Check a background request as `start` does. Return it, and its job's record."""
        request, encoder = await self.start(decoded, services, context)
        queued, conversation = encoder.response | {"status": "queued"}, encoder.conversation
        items = await offload(conversation.text_bytes, listed_items, queued["id"], conversation)
        return request, {"object": queued, "items": items}


class _SavingEncoder(ResponseEncoder):
    def __init__(
        self,
        request: Request,
        tool_names: ToolNames,
        decoded: ResponsesRequest,
        conversation: Conversation,
        store: ResponseStore,
        context: RequestContext,
        job: FoundEntry | None,
    ) -> None:
        super().__init__(
            new_id("resp_"),
            request.model,
            decoded.echo,
            tool_names,
            stream=request.stream,
            encrypts_reasoning=decoded.encrypts_reasoning,
        )
        if job:
            self.response |= {key: job.record["object"][key] for key in ("id", "created_at")}
        self.conversation = conversation
        self._job = job
        self._store = store
        self._context = context

    def feed(self, chunks: list[Chunk]) -> bytes:
        if not self.response["output"]:  # the backend, and so its family's defaults, are now known
            self.response |= sampling_echo(self._context.sampling or self.response)
        return super().feed(chunks)

    async def save(self, media: Sequence[Media], context: RequestContext) -> None:
        if not self.response["store"]:
            return
        response = self.response | {"gateway": msgspec.to_builtins(context.metadata)}
        if self._job:
            save = partial(
                self._store.save_background, self._job, response, self.conversation, media
            )
            await through_outage(save)
            return
        try:
            await self._store.save(response, self.conversation, media)
        except GatewayError as error:
            context.add_notes([f"The response was not stored. {error.message}"])
            self.response["store"] = False


async def _conversation(decoded: ResponsesRequest, store: ResponseStore) -> Conversation:
    """Return the request's items after those of the response that it continues."""
    items, options = await store.resolve(decoded.items), decoded.settings.get("gateway")
    if not (previous := decoded.echo["previous_response_id"]):
        return Conversation(items, options, decoded.text_bytes)
    history = await store.history(previous)
    has_media = await offload(decoded.text_bytes, any, media_in(decoded.items))
    if not has_media and "gateway" not in decoded.settings:
        options = history.options  # a follow-up is about the same clip
    size = history.text_bytes + decoded.text_bytes
    return replace(history, items=history.items + items, options=options, text_bytes=size)


async def _request(
    decoded: ResponsesRequest,
    conversation: Conversation,
    services: FormatServices,
    context: RequestContext,
) -> tuple[Request, ToolNames]:
    items, limit = conversation.items, services.settings.server.max_text_bytes
    check_items(len(items))
    # Checked before anything is joined, since a short reference can stand for a long item.
    if (chars := await offload(conversation.text_bytes, text_chars, items)) > limit:
        raise BodyTooLargeError(
            f"With what it continues, the conversation has {chars} characters, and the limit is "
            f"{limit} bytes (server.max_text_bytes). Start a new one.",
            "input",
        )
    size = max(decoded.text_bytes + chars, conversation.text_bytes)
    if size <= INLINE_BYTES:
        return request_for(decoded, items, limit)
    args = await offload(size, lambda: (pickled(replace(decoded, items=[])), pickled(items), limit))
    return await decode_in_worker(services.media, context.workspace, size, request_for, *args)
