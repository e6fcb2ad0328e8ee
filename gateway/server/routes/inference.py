"""The routes that run a model, one for each wire format, and those that count or plan."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import msgspec
from starlette.datastructures import QueryParams

from gateway.core.context import ResponseMetadata
from gateway.core.request import Json
from gateway.formats.base import WireFormat
from gateway.formats.chat.format import ChatFormat
from gateway.formats.completions.format import CompletionsFormat
from gateway.formats.messages.format import MessagesFormat
from gateway.formats.plan import preview_body
from gateway.formats.responses.format import ResponsesFormat
from gateway.formats.transcriptions.format import TranscriptionsFormat
from gateway.jobs.background import create_background
from gateway.media.types import VideoSpec
from gateway.runtime.inference import Inference, count_tokens, decode_body
from gateway.server.body import discard, read_json, read_request
from gateway.server.context import HttpContext
from gateway.server.endpoint import Handler, RawRoute
from gateway.storage.files import FileStore

MAX_FILMSTRIPS = 8
_FILMSTRIP = {
    "name": "filmstrip",
    "in": "query",
    "description": f"Add thumbnails to the last {MAX_FILMSTRIPS} videos",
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
    with http.heartbeat(encoder) if stream else nullcontext():
        last = await inference.run(http.stream)
    if stream:
        http.out.end_stream(last)
    else:
        http.out.set_body(last, encoder.content_type)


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
    body: Json = preview_body(preview) | {"queued": services.fleet.dispatcher.queued}
    if QueryParams(http.scope["query_string"]).get("filmstrip") in ("true", "1"):
        pairs = zip(body["media"], chosen.media, strict=True)
        videos = [(entry, each.spec) for entry, each in pairs if isinstance(each.spec, VideoSpec)]
        for entry, video in videos[-MAX_FILMSTRIPS:]:
            strip = await services.media.thumbnails(video, context.workspace)
            entry["filmstrip"] = [thumbnail._asdict() for thumbnail in strip]
    http.out.set_body(msgspec.json.encode(body))


def _handler(wire: WireFormat[Any]) -> Handler:
    return (
        partial(create_response, wire)
        if isinstance(wire, ResponsesFormat)
        else partial(infer, wire)
    )


routes = [
    *(RawRoute(path, _handler(wire), runs_model=True) for path, wire in FORMATS.items()),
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
