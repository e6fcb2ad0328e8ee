"""The Responses API."""

import copy
from contextlib import aclosing
from functools import partial

from gateway.api.body import INLINE_BYTES, read_json
from gateway.api.call import Call
from gateway.api.formats.responses import ResponseBuilder
from gateway.api.formats.wire import page_body
from gateway.chat.request import ChatRequest, Json
from gateway.chat.responses.conversation import request_for, text_chars
from gateway.chat.responses.items import check_items
from gateway.chat.responses.turn import Turn, decode_turn
from gateway.errors import BodyTooLargeError, GatewayError, InvalidRequestError
from gateway.store.store import new_id

DEFAULT_PAGE, MAX_PAGE = 20, 100

read_turn = partial(read_json, decode=decode_turn)


async def create(call: Call, turn: Turn) -> None:
    items = await _conversation(call, turn)
    wishes = copy.deepcopy(turn.fields.get("gateway"))  # decoding takes it apart
    request = await _request(call, turn, items)
    builder = ResponseBuilder(new_id("resp_"), request.model, turn.echo, stream=request.stream)
    call.out.as_event = builder.failure
    with call.kept_alive(builder.sign_of_life, streamed=request.stream):
        async with aclosing(await call.services.pipeline.chat(request, call.exchange)) as batches:
            async for batch in batches:
                for update in batch:
                    builder.feed(update)
                if request.stream:
                    await call.stream(builder.take())
    builder.close(call.exchange.report)
    response = builder.response
    # Before the client hears of the end, since it may go on from this response at once.
    if response["store"]:
        try:
            await call.responses.save(response, items, request.media, wishes)
        except GatewayError as error:
            call.exchange.report.notes.append(f"The response was not stored. {error.message}")
            response["store"], response["gateway"]["notes"] = False, call.exchange.report.notes
    if request.stream:
        call.out.end_with(builder.ending())
    else:
        call.out.json(response)


async def _conversation(call: Call, turn: Turn) -> list[Json]:
    items = await call.responses.resolve(turn.items)
    if not (previous := turn.echo["previous_response_id"]):
        return items
    history = await call.responses.history(previous)
    if history.wishes and not turn.media:  # a follow-up is about the same clip
        turn.fields.setdefault("gateway", history.wishes)
    return history.items + items


async def _request(call: Call, turn: Turn, items: list[Json]) -> ChatRequest:
    limit = call.services.settings.server.max_text_bytes
    check_items(len(items))
    # Checked before anything is joined, since a short reference can stand for a long item.
    if (chars := text_chars(items)) > limit:
        raise BodyTooLargeError(
            f"With what it continues, the conversation has {chars} characters, and the limit is "
            f"{limit} bytes (server.max_text_bytes). Start a new one.",
            "input",
        )
    if turn.text_bytes + chars > INLINE_BYTES:
        request = await call.services.media.parse(request_for, turn, items, limit)
    else:
        request = request_for(turn, items, limit)
    await call.files.attach(request.media)
    return request


async def retrieve(call: Call, _: None) -> None:
    if call.http.query_params.get("stream") == "true":
        raise InvalidRequestError("A stored response cannot be streamed again.", "stream")
    call.out.json(await call.responses.describe(call.http.path_params["response_id"]))


async def input_items(call: Call, _: None) -> None:
    limit, after, newest_first = call.paging(DEFAULT_PAGE, MAX_PAGE)
    items = await call.responses.input_items(call.http.path_params["response_id"])
    items = items[::-1] if newest_first else items
    ids = [None, *(item["id"] for item in items)]
    if after not in ids:
        raise InvalidRequestError("after names no item of this response.", "after")
    start = len(ids) - 1 - ids[::-1].index(after)  # the last, if a reference repeated an item
    call.out.json(page_body(items[start : start + limit + 1], limit))


async def delete(call: Call, _: None) -> None:
    response_id = call.http.path_params["response_id"]
    await call.responses.delete(response_id)
    call.out.json({"id": response_id, "object": "response", "deleted": True})
