"""Check the question with the gateway before anything is uploaded, and name it for the journal."""

import hashlib
import time
from typing import NamedTuple

import msgspec

from gateway.cli.batch.api import ApiError, GatewayApi
from gateway.cli.client import chat_body
from gateway.core.request import Json

_PAUSE_S = 2


class BatchQuestion(NamedTuple):
    text: str
    fields: Json  # the request's others
    key: str  # a digest of both, with the model that will answer


async def checked_question(api: GatewayApi, text: str, fields: Json) -> BatchQuestion:
    """Return the question, or raise if every file would be refused for it."""
    # The list is asked for either way, since it shows at no cost that a gateway is there.
    started, models = time.monotonic(), (await api.call("GET", "/models"))["data"]
    try:
        await api.call_once("POST", "/gateway/plan", chat_body([], text, fields))
    except ApiError as error:
        if error.status < 500 and not error.is_outage:  # a batch waits for the rest by itself
            raise
    while not (models or "model" in fields):
        await api.wait(
            ApiError("No backend has told the gateway its model.", 503), started, _PAUSE_S
        )
        models = (await api.call("GET", "/models"))["data"]
    named = fields if "model" in fields else fields | {"model": models[0]["id"]}
    key = hashlib.sha256(msgspec.json.encode([text, named], order="sorted")).hexdigest()
    return BatchQuestion(text, fields, key)
