"""Give media new ids in vLLM's cache, when that cache has lost track of them. No I/O.

vLLM's front end marks an item as sent to the engine once it has preprocessed it. If that request is
then refused or cancelled, the engine never gets the item, and fails a later request for it:
once on 0.35, and on 0.20 until it is evicted. Under a new `uuid` the item is sent afresh.

Those caches ignore `cache_salt`, so a salted payload's items get ids that differ with the salt.
"""

import hashlib
import secrets
from collections import OrderedDict

import msgspec

from gateway.backends.base import Attachment
from gateway.backends.media_parts import is_listed, media_parts
from gateway.core.request import Json

MAX_IDS = 16_384


class MediaIds:
    """The ids that one server's items were given. Others go with none, and vLLM hashes them.

    An id is kept for later requests, which then hit vLLM's caches again.
    """

    def __init__(self) -> None:
        self._ids: OrderedDict[str, str] = OrderedDict()

    def renew(self, payload: Json) -> None:
        """Give every item of the payload a new id, since the error does not say which failed."""
        for part in media_parts(payload):
            key = _key(part, payload)
            self._ids[key] = secrets.token_hex(16)
            self._ids.move_to_end(key)
        while len(self._ids) > MAX_IDS:
            self._ids.popitem(last=False)

    def apply(self, payload: Json) -> Json:
        """Return the payload with a `uuid` on each item that has an id."""
        salted = bool(payload.get("cache_salt"))
        if not (self._ids or salted):
            return payload

        def with_id(part: Json) -> Json:
            if part["type"] == "text":
                return part
            if (key := _key(part, payload)) not in self._ids:
                return part | {"uuid": key} if salted else part
            self._ids.move_to_end(key)
            return part | {"uuid": self._ids[key]}

        messages = [
            m | {"content": list(map(with_id, m["content"]))} if is_listed(m) else m
            for m in payload["messages"]
        ]
        return payload | {"messages": messages}


def _key(part: Json, payload: Json) -> str:
    """Hash all that decides what vLLM makes of an item. For a reused id it serves the old one."""
    attachment: Attachment = part[part["type"]]["url"]
    loading = payload.get("media_io_kwargs", {}).get(part["type"].removesuffix("_url"))
    named = attachment.digest, part["type"], payload.get("cache_salt")
    settings = loading, payload.get("mm_processor_kwargs")
    return hashlib.sha256(msgspec.json.encode([named, settings])).hexdigest()[:32]
