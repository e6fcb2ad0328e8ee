"""Decode a Responses body. What it continues is in the store, so that is joined on later."""

from dataclasses import dataclass

from gateway.chat.decode import check_text_size, parse_object
from gateway.chat.fields import optional
from gateway.chat.messages import check_count
from gateway.chat.request import Json, MediaPart
from gateway.chat.responses.items import map_media, media_in, read_items
from gateway.chat.responses.options import translate


@dataclass
class Turn:
    items: list[Json]
    media: list[MediaPart]  # the same objects as in `items`
    fields: Json  # as chat spells them
    echo: Json  # the settings that the response object repeats
    notes: list[str]
    text_bytes: int


def decode_turn(body: bytes, max_text_bytes: int) -> Turn:
    fields = parse_object(body)
    texts = ("instructions", "previous_response_id")
    echo: Json = {name: optional(fields.pop(name, None), str, name) or None for name in texts}
    echo["store"] = optional(fields.pop("store", None), bool, "store") is not False
    given = fields.pop("input", None)
    notes: list[str] = []
    echo |= translate(fields, notes)
    items = read_items([] if given is None and any(map(echo.get, texts)) else given)
    media = list(media_in(items))
    for count, part in enumerate(media, 1):
        check_count(count, part.param)
    labels = {key: value for key, value in echo.items() if key not in ("tools", "text")}
    size = check_text_size([map_media(items, lambda _: {}), fields, labels], media, max_text_bytes)
    return Turn(items, media, fields, echo, notes, size)
