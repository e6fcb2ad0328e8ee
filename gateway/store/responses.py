"""Stored responses. Each holds its whole conversation, so it outlasts those that it continued."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gateway.chat.request import Json, MediaPart, Stored
from gateway.chat.responses.items import map_media, media_in
from gateway.errors import InvalidRequestError, UnknownPreviousError, UnknownResponseError
from gateway.store.shelf import Place
from gateway.store.store import Store

_GONE = (
    "for this API key. It may have expired or been deleted, belong to another key, or have been "
    "made with store: false."
)
_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}


def item_id(response_id: str, kind: str, tag: int | str) -> str:
    """It names its response, so that an item_reference can be followed."""
    return f"{_PREFIXES.get(kind, 'fco')}_{response_id.removeprefix('resp_')}_{tag}"


@dataclass(frozen=True)
class History:
    items: list[Json]  # the input and then the output
    wishes: Json | None  # the `gateway` field that its media was prepared with


class Responses:
    """One owner's, during one request. `new_path` names files in the store's `work` folder."""

    def __init__(self, store: Store, owner: str, new_path: Callable[[], Path]) -> None:
        self._store = store
        self._owner = owner
        self._new_path = new_path

    async def save(
        self, response: Json, items: list[Json], media: list[MediaPart], wishes: Json | None
    ) -> None:
        """`media` is that of `items`, in order, as the pipeline left it: each with its file."""
        files: dict[str, Path] = {}
        fetched = iter(media)

        def describe(given: MediaPart) -> Json:
            part = next(fetched)
            keys: Json = {"kind": part.declared, "name": part.name, "mime": part.mime}
            if part.file_id:  # no copy, so that deleting an upload deletes its content
                keys["file_id"] = part.file_id
            elif isinstance(given.source, str) and given.source[:7].lower() == "file://":
                keys["url"] = given.source
            else:
                keys["sha256"], files[part.stored.digest] = part.stored.digest, part.stored.path
            return {"media": keys}

        named = [
            {"id": item_id(response["id"], item["type"], f"i{at}"), "status": "completed"} | item
            for at, item in enumerate(map_media(items, describe))
        ]
        record = {"object": response, "input": named, "gateway": wishes}
        expires_at = int(time.time()) + self._store.ttl_s
        await self._store.put(self._place(response["id"]), record, files, expires_at)

    async def describe(self, response_id: str) -> Json:
        public: Json = (await self._record(response_id))["object"]
        return public

    async def input_items(self, response_id: str) -> list[Json]:
        def public(media: Json) -> Json:
            keys = {"file_id": media.get("file_id")}
            return keys if media["kind"] == "image" else keys | {"filename": media["name"] or None}

        return map_media((await self._record(response_id))["input"], public)

    async def delete(self, response_id: str) -> None:
        await self._record(response_id)
        await self._store.delete(self._place(response_id))

    async def history(self, response_id: str) -> History:
        record = await self._store.get(self._place(response_id))
        if record is None:
            raise _no_previous(response_id)
        items = await self._opened(response_id, record["input"])
        return History(items + record["object"]["output"], record["gateway"])

    async def resolve(self, items: list[Json]) -> list[Json]:
        """With each item_reference replaced by the output item that it names."""
        outputs: dict[str, dict[str, Json]] = {}
        resolved = []
        for at, item in enumerate(items):
            if item["type"] == "item_reference":
                name = item["id"]
                source = f"resp_{name.partition('_')[2].rpartition('_')[0]}"
                if source not in outputs:
                    record = await self._store.get(self._place(source))
                    output = record["object"]["output"] if record else ()
                    outputs[source] = {each["id"]: each for each in output}
                if name not in outputs[source]:
                    raise InvalidRequestError(
                        f"input[{at}]: there is no output item {name[:100]!r} {_GONE}",
                        f"input[{at}].id",
                    )
                item = outputs[source][name]
            resolved.append(item)
        return resolved

    async def _opened(self, response_id: str, items: list[Json]) -> list[Json]:
        def part_for(keys: Json) -> Json:
            digest = keys.get("sha256")
            source = Stored(Path(), digest) if digest else keys.get("url", "")
            part = MediaPart(0, 0, keys["kind"], source, old=True, name=keys["name"])
            part.mime, part.file_id = keys["mime"], keys.get("file_id", "")
            return {"media": part}

        opened = map_media(items, part_for)
        for at, part in enumerate(media_in(opened)):
            part.label = f"previous_response.media[{at}]"
            if isinstance(part.source, Stored):
                digest = part.source.digest
                path = await self._store.lend(self._place(response_id), digest, self._new_path)
                if path is None:
                    raise _no_previous(response_id)
                part.source = Stored(path, digest)
        return opened

    async def _record(self, response_id: str) -> Json:
        if record := await self._store.get(self._place(response_id)):
            return record
        raise UnknownResponseError(f"There is no response {response_id[:100]!r} {_GONE}")

    def _place(self, response_id: str) -> Place:
        return Place(self._owner, "responses", response_id)


def _no_previous(response_id: str) -> UnknownPreviousError:
    message = f"There is no response {response_id[:100]!r} {_GONE}"
    return UnknownPreviousError(message, "previous_response_id")
