"""Chat and text completions, and the plan for a chat request."""

from contextlib import aclosing
from functools import partial

from gateway.api.body import INLINE_BYTES, is_form, read_form, read_json
from gateway.api.call import Call
from gateway.api.formats.chat import StreamEncoder, reasoning_names, whole_completion
from gateway.api.formats.completions import CompletionEncoder, whole_text
from gateway.api.formats.plan import preview_body
from gateway.chat.completion import decode_completion
from gateway.chat.decode import decode_chat
from gateway.chat.form import CHAT_TEXTS, decode_form
from gateway.chat.request import ChatRequest, Json
from gateway.exchange import Report
from gateway.fit.pieces import VideoForm
from gateway.reply.events import Update

MAX_FILMSTRIPS = 8

read_completion = partial(read_json, decode=decode_completion)


async def read_chat(call: Call) -> ChatRequest:
    if is_form(call):
        form = await read_form(call, call.exchange.workspace, CHAT_TEXTS)
        limit = call.services.settings.server.max_text_bytes
        if sum(len(value) for _, value in form.entries if isinstance(value, str)) > INLINE_BYTES:
            request = await call.services.media.parse(decode_form, form, limit)
        else:
            request = decode_form(form, limit)
    else:
        request = await read_json(call, decode_chat)
    if request.media:
        await call.files.attach(request.media)
    return request


async def chat(call: Call, request: ChatRequest) -> None:
    reasoning = reasoning_names(call.services.settings.reasoning_field)
    if request.stream:
        await _relay(call, request, StreamEncoder(request, reasoning))
    else:
        updates = await _collect(call, request)
        call.out.json(whole_completion(request, updates, reasoning, call.exchange.report))


async def completion(call: Call, request: ChatRequest) -> None:
    if request.stream:
        await _relay(call, request, CompletionEncoder(request, ()))
    else:
        updates = await _collect(call, request)
        call.out.json(whole_text(request, updates, call.exchange.report))


async def _collect(call: Call, request: ChatRequest) -> list[Update]:
    async with aclosing(await call.services.pipeline.chat(request, call.exchange)) as batches:
        return [update async for batch in batches for update in batch]


async def _relay(call: Call, request: ChatRequest, encoder: StreamEncoder) -> None:
    exchange = call.exchange
    with call.kept_alive(partial(encoder.empty_chunk, exchange.id)):
        async with aclosing(await call.services.pipeline.chat(request, exchange)) as batches:
            async for batch in batches:
                await call.stream(encoder.encode(batch, exchange.report))


async def plan(call: Call, request: ChatRequest) -> None:
    services, exchange = call.services, call.exchange
    preview = await services.pipeline.plan(request, exchange)
    planned = preview.plan
    exchange.report = Report(planned.backend.name, planned.media_tokens, planned.notes)
    body: Json = preview_body(preview) | {"queued": services.fleet.dispatcher.queued}
    if call.http.query_params.get("filmstrip") in ("true", "1"):
        pairs = zip(body["media"], planned.media, strict=True)
        videos = [
            (entry, piece.form) for entry, piece in pairs if isinstance(piece.form, VideoForm)
        ]
        for entry, video in videos[-MAX_FILMSTRIPS:]:
            strip = await services.media.thumbnails(video, exchange.workspace)
            entry["filmstrip"] = [thumbnail._asdict() for thumbnail in strip]
    call.out.json(body)
