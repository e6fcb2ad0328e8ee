"""The routes that run a model, one for each wire format, and those that count or plan."""

import asyncio
from functools import partial
from typing import Any

import msgspec

from gateway.core.context import ResponseMetadata
from gateway.core.errors import InvalidRequestError
from gateway.formats.base import WireFormat
from gateway.formats.chat.format import ChatFormat
from gateway.formats.completions.format import CompletionsFormat
from gateway.formats.messages.format import MessagesFormat
from gateway.formats.plan import MAX_FILMSTRIPS, filmstrip_videos, preview_body
from gateway.formats.responses.format import ResponsesFormat
from gateway.formats.transcriptions.format import TranscriptionsFormat
from gateway.jobs.background import create_background
from gateway.runtime.inference import Inference, count_tokens, decode_body
from gateway.server.body import discard, read_json, read_request
from gateway.server.context import HttpContext
from gateway.server.endpoint import Handler, RawRoute
from gateway.server.progress import reporting_progress
from gateway.storage.files import FileStore

_FILMSTRIP = {
    "name": "filmstrip",
    "in": "query",
    "description": f"Add thumbnails to the last {MAX_FILMSTRIPS} videos",
    "schema": {"type": "boolean"},
}
_PROGRESS = {
    "name": "progress",
    "in": "query",
    "description": "Report each step and the plan, in comments. Only for a stream",
    "schema": {"type": "boolean"},
}
CHAT = ChatFormat()
FORMATS: dict[str, WireFormat[Any]] = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": CompletionsFormat(),
    "/v1/responses": ResponsesFormat(),
    "/v1/messages": MessagesFormat(),
    "/v1/audio/transcriptions": TranscriptionsFormat(),
}
_COUNT_TOKENS, _MESSAGES_TO_COUNT = (
    "/v1/messages/count_tokens",
    MessagesFormat(needs_max_tokens=False),
)
FORMATS_BY_PATH = FORMATS | {_COUNT_TOKENS: _MESSAGES_TO_COUNT}


async def infer(wire: WireFormat[Any], http: HttpContext) -> None:
    """Read a request in this format, run it, and write its reply."""
    with http.context.telemetry.stage("read"):
        decoded = await read_request(http, wire)
        inference = await Inference.start(wire, decoded, http.services, http.context)
    await _reply(inference, http)


async def create_response(wire: ResponsesFormat, http: HttpContext) -> None:
    """Do as `infer` does, unless the response is to run in the background."""
    services, context = http.services, http.context
    with context.telemetry.stage("read"):
        body = await read_json(http)
        decoded = await decode_body(wire, body, services, context.workspace)
        if decoded.background:
            job, queued = await create_background(decoded, body, services, context)
            await http.jobs.submit(job)
            http.out.set_body(msgspec.json.encode(queued))
            return
        await discard(body)
        del body
        inference = await Inference.start(wire, decoded, services, context)
    await _reply(inference, http)


async def _reply(inference: Inference, http: HttpContext) -> None:
    encoder, stream = inference.encoder, inference.request.stream
    http.out.encoder = encoder
    reporting = http.flag("progress")
    running = (
        _run_with_progress(inference, http) if reporting else inference.run(http.stream, http.out)
    )
    if not stream:
        http.out.set_body(await running, encoder.content_type)
        return
    with http.heartbeat(encoder):
        # In a task of its own, or each yield would resume every coroutine that led here.
        http.out.end_stream(await asyncio.create_task(running))


async def _run_with_progress(inference: Inference, http: HttpContext) -> bytes:
    if not inference.request.stream:
        raise InvalidRequestError("progress=true needs a stream. Set stream to true.", "stream")
    write, filmstrips = partial(http.comment, encoder=inference.encoder), http.flag("filmstrip")
    async with reporting_progress(write, http.services, http.context, filmstrips=filmstrips):
        return await inference.run(http.stream)


async def count(wire: WireFormat[Any], http: HttpContext, **keys: str) -> None:
    """Read a request in this format, and write its `input_tokens`, beside the reply's `keys`."""
    services, context = http.services, http.context
    with context.telemetry.stage("read"):
        decoded = await read_request(http, wire, must_fit=False)
        inference = await Inference.start(wire, decoded, services, context)
    tokens = await count_tokens(inference.request, services, context)
    body = {**keys, "input_tokens": tokens, "gateway": context.metadata}
    http.out.set_body(msgspec.json.encode(body))


async def plan(http: HttpContext) -> None:
    """Say what a chat request would send, and to which backend. No model runs."""
    services, context = http.services, http.context
    with context.telemetry.stage("read"):
        request = await FileStore(services.store, context).attach(await read_request(http, CHAT))
    preview = await services.chat.plan(request, context)
    chosen = preview.plan
    context.call = ResponseMetadata(chosen.backend.name, chosen.media_tokens, preview.notes)
    body = preview_body(preview, services.fleet.dispatcher.queued)
    if http.flag("filmstrip"):
        entries = {entry["part"]: entry for entry in body["media"] if entry["kind"] == "video"}
        for part, video in filmstrip_videos(chosen).items():
            strip = await services.media.thumbnails(video, context.workspace)
            entries[part]["filmstrip"] = [thumbnail._asdict() for thumbnail in strip]
    http.out.set_body(msgspec.json.encode(body))


def _handler(wire: WireFormat[Any]) -> Handler:
    return (
        partial(create_response, wire)
        if isinstance(wire, ResponsesFormat)
        else partial(infer, wire)
    )


routes = [
    *(
        RawRoute(
            path,
            _handler(wire),
            runs_model=True,
            openapi_extra={"parameters": [_PROGRESS, _FILMSTRIP]},
        )
        for path, wire in FORMATS.items()
    ),
    RawRoute(
        _COUNT_TOKENS,
        partial(count, _MESSAGES_TO_COUNT),
        runs_model=False,
        operation_id="countMessageTokens",
        tags=["Messages"],
        description="Count the tokens of a prompt, with its media. No model runs.",
    ),
    RawRoute(
        "/v1/gateway/plan",
        plan,
        runs_model=False,
        operation_id="plan",
        tags=["Chat"],
        description=plan.__doc__,
        openapi_extra={"parameters": [_FILMSTRIP]},
    ),
]
