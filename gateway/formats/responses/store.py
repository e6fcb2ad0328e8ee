"""Store responses. Each holds its own turn, and the store keeps the earlier turns that it needs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import msgspec

from gateway.core.context import RequestContext
from gateway.core.errors import InvalidRequestError, UnknownPreviousError, UnknownResponseError
from gateway.core.media import StoredFile
from gateway.core.options import PartOptions
from gateway.core.request import Json, Media
from gateway.formats.responses.items import map_media, parts_of
from gateway.storage.filesystem import CHAINED, EntryKey, PreviousEndedError
from gateway.storage.store import Store
from gateway.storage.turns import StoredTurn
from gateway.workers.offload import offload

_NOT_FOUND_HINT = (
    "for this API key. It may have expired or been deleted, belong to another key, or have been "
    "made with store: false."
)
_FORMAT_1_ITEMS = ("message", "reasoning", "function_call", "function_call_output")
_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
    "additional_tools": "at",
}


def item_id(response_id: str, kind: str, tag: int | str) -> str:
    """Return an id that names its response, so that an item_reference can be followed."""
    return f"{_PREFIXES[kind]}_{response_id.removeprefix('resp_')}_{tag}"


@dataclass(frozen=True)
class Conversation:
    """A conversation's items, as a response stores them or continues from them."""

    items: list[Json]
    options: Json | None  # the `gateway` field that its media is prepared with
    text_bytes: int  # about how much JSON the items are
    previous: str | None = None  # the response that it continues
    inherited: int = 0  # how many of the items are that one's


class ResponseStore:
    """One principal's stored responses, during one request."""

    def __init__(self, store: Store, context: RequestContext) -> None:
        self._store = store
        self._owner = context.principal.owner
        self._workspace = context.workspace

    async def save(
        self, response: Json, conversation: Conversation, media: Sequence[Media]
    ) -> None:
        """Store a response with its input. `media` is that input's, each part with its file."""
        key, expires_at = self._key(response["id"]), int(time.time()) + self._store.ttl_s
        if conversation.previous:
            args = response, conversation, media
            record, files = await offload(conversation.text_bytes, _record_for, *args)
            with suppress(PreviousEndedError):  # it was deleted while this one was being answered
                return await self._store.put(key, record, files, expires_at, CHAINED)
        args = response, replace(conversation, previous=None, inherited=0), media
        record, files = await offload(conversation.text_bytes, _record_for, *args)
        items = [*record["input"], *response["output"]]
        version = await offload(conversation.text_bytes, _format_for, items, media)
        return await self._store.put(key, record, files, expires_at, version)

    async def describe(self, response_id: str) -> Json:
        """Return a stored response object, or raise UnknownResponseError."""
        public: Json = (await self._record(response_id))["object"]
        return public

    async def input_items(self, response_id: str) -> list[Json]:
        """Return a response's input as the API lists it, without the media's content."""

        def public(media: Json) -> Json:
            keys = {"file_id": media.get("file_id")}
            return keys if media["kind"] == "image" else keys | {"filename": media["name"] or None}

        def listed() -> list[Json]:
            *earlier, last = turns.values()
            items = [item for turn in earlier for item in _items_of(turn)]
            items += msgspec.json.decode(last.input)
            return [{"status": "completed"} | item for item in map_media(items, public)]

        if not (turns := await self._store.chain(self._key(response_id))):
            raise _unknown(response_id)
        return await offload(_size_of(turns), listed)

    async def delete(self, response_id: str) -> None:
        """Delete a response, or raise UnknownResponseError."""
        await self._record(response_id)
        await self._store.delete(self._key(response_id))

    async def history(self, response_id: str) -> Conversation:
        """Return a response's input and then its output."""
        if not (turns := await self._store.chain(self._key(response_id))):
            raise _no_previous(response_id)
        size = _size_of(turns)
        items, holders = await offload(size, _decoded, turns)
        files = [(self._key(name), digest) for digest, name in holders.items()]
        if (paths := await self._store.checkout(files, self._workspace)) is None:
            raise _no_previous(response_id)
        items = await offload(size, _with_media, items, dict(zip(holders, paths, strict=True)))
        options = msgspec.json.decode(turns[response_id].gateway)
        return Conversation(items, options, size, response_id, len(items))

    async def resolve(self, items: list[Json]) -> list[Json]:
        """Return the items with each item_reference replaced by the output item that it names."""
        outputs: dict[str, dict[str, Json]] = {}
        resolved = []
        for item in items:
            if item["type"] == "item_reference":
                name, param = item["id"], item["param"]
                source = f"resp_{name.partition('_')[2].rpartition('_')[0]}"
                if source not in outputs:
                    record = await self._store.get(self._key(source))
                    output = record["object"]["output"] if record else ()
                    outputs[source] = {each["id"]: each for each in output}
                if name not in outputs[source]:
                    raise InvalidRequestError(
                        f"{param}: there is no output item {name[:100]!r} {_NOT_FOUND_HINT}",
                        f"{param}.id",
                    )
                item = outputs[source][name]
            resolved.append(item)
        return resolved

    async def _record(self, response_id: str) -> Json:
        if record := await self._store.get(self._key(response_id)):
            return record
        raise _unknown(response_id)

    def _key(self, response_id: str) -> EntryKey:
        return EntryKey(self._owner, "responses", response_id)


def _record_for(
    response: Json, conversation: Conversation, media: Sequence[Media]
) -> tuple[Json, dict[str, Path]]:
    """Return a record of the items that are not inherited, and their files by digest."""
    files: dict[str, Path] = {}
    fetched = {part.param: part for part in media}

    def describe(given: Media) -> Json:
        if (part := fetched.get(given.param)) is None:  # it could not be read
            return {"type": "input_text", "text": given.unreadable_text}
        keys: Json = {"kind": part.declared, "name": part.name, "mime": part.mime}
        if part.options.given:
            keys["options"] = part.options.model_dump(exclude_none=True)
        if part.file_id:  # no copy, so that deleting an upload deletes its content
            keys["file_id"] = part.file_id
        elif isinstance(given.source, str) and given.source[:7].lower() == "file://":
            keys["url"] = given.source
        else:
            keys["sha256"], files[part.stored.digest] = part.stored.digest, part.stored.path
        return {"media": keys}

    first = conversation.inherited
    named = [
        {"id": item_id(response["id"], item["type"], f"i{at}"), "status": "completed"} | item
        for at, item in enumerate(map_media(conversation.items[first:], describe), first)
    ]
    record = {"object": response, "input": named, "gateway": conversation.options}
    return record | ({"previous": conversation.previous} if conversation.previous else {}), files


def _size_of(turns: dict[str, StoredTurn]) -> int:
    return sum(turn.size for turn in turns.values())


def _items_of(turn: StoredTurn) -> list[Json]:
    return [*msgspec.json.decode(turn.input), *msgspec.json.decode(turn.object.output)]


def _decoded(turns: dict[str, StoredTurn]) -> tuple[list[Json], dict[str, str]]:
    """Return a chain's items, and for each file's digest the id of a response that holds it."""
    items: list[Json] = []
    holders: dict[str, str] = {}
    for name, turn in turns.items():
        items += (own := _items_of(turn))
        stored = (part["media"] for item in own for part in parts_of(item) if "media" in part)
        holders |= {keys["sha256"]: name for keys in stored if "sha256" in keys}
    return items, holders


def _with_media(items: list[Json], paths: dict[str, Path]) -> list[Json]:
    """Return stored items with a `Media` for each media part. `paths` has their files."""
    numbers = count()

    def part_for(keys: Json) -> Json:
        digest = keys.get("sha256")
        part = Media(
            param=f"previous_response.media[{next(numbers)}]",
            source=StoredFile(paths[digest], digest) if digest else keys.get("url", ""),
            declared=keys["kind"],
            options=PartOptions.model_validate(keys.get("options", {})),
            name=keys["name"],
            mime=keys["mime"],
            file_id=keys.get("file_id", ""),
        )
        return {"media": part}

    return map_media(items, part_for)


def _format_for(items: list[Json], media: Sequence[Media]) -> int:
    """Return the lowest format that holds a conversation, so that no older release misreads it."""
    if any(item["type"] not in _FORMAT_1_ITEMS or "namespace" in item for item in items):
        return 3
    return 2 if any(part.options.given for part in media) else 1


def _unknown(response_id: str) -> UnknownResponseError:
    return UnknownResponseError(f"There is no response {response_id[:100]!r} {_NOT_FOUND_HINT}")


def _no_previous(response_id: str) -> UnknownPreviousError:
    return UnknownPreviousError(_unknown(response_id).message, "previous_response_id")
