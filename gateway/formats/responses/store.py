"""Store responses. Each holds its own turn, and the store keeps the earlier turns that it needs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import msgspec

from gateway.core.context import RequestContext
from gateway.core.errors import (
    InvalidRequestError,
    QuotaError,
    UnknownPreviousError,
    UnknownResponseError,
)
from gateway.core.media import StoredFile
from gateway.core.options import PartOptions
from gateway.core.request import Json, Media
from gateway.formats.responses.items import map_media, parts_of
from gateway.storage.entries import Entries, FoundEntry
from gateway.storage.store import Store
from gateway.storage.turns import StoredTurn
from gateway.storage.types import CHAINED, JOBS, EntryExistsError, EntryKey, PreviousEndedError
from gateway.workers.offload import offload

_NOT_FOUND_HINT = (
    "for this API key. It may have expired or been deleted, belong to another key, or have been "
    "made with store: false."
)
STARTED = "started"  # an empty file in a job whose response is in progress
_ANSWERED = ("completed", "incomplete")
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
    previous: EntryKey | None = None  # the response that it continues
    inherited: int = 0  # how many of the items are that one's


class ResponseStore:
    """One principal's stored responses, during one request."""

    def __init__(self, store: Store, context: RequestContext) -> None:
        self._store = store
        self._responses = Entries(store, context.principal, "responses")
        self._jobs = Entries(store, context.principal, "jobs")
        self._workspace = context.workspace

    async def save(
        self, response: Json, conversation: Conversation, media: Sequence[Media], owner: str = ""
    ) -> None:
        """Store a response with its input. `media` is that input's, each part with its file."""
        key, expires_at = (
            self._responses.new_key(response["id"]),
            int(time.time()) + self._store.ttl_s,
        )
        key = replace(key, owner=owner or key.owner)
        if conversation.previous and conversation.previous.owner == key.owner:
            args = response, conversation, media
            record, files = await offload(conversation.text_bytes, _record_for, *args)
            with suppress(PreviousEndedError):  # it was deleted while this one was being answered
                return await self._store.put(key, record, files, expires_at, CHAINED)
        args = response, replace(conversation, previous=None, inherited=0), media
        record, files = await offload(conversation.text_bytes, _record_for, *args)
        items = [*record["input"], *response["output"]]
        version = await offload(conversation.text_bytes, _format_for, items, media)
        return await self._store.put(key, record, files, expires_at, version)

    async def save_background(
        self, job: FoundEntry, response: Json, conversation: Conversation, media: Sequence[Media]
    ) -> None:
        """Store a job's response, unless it has been cancelled or deleted.

        Its client has no other way to read it, so a full quota costs only its conversation.
        """
        if not await self._store.get(job.key):
            return
        try:
            with suppress(EntryExistsError):
                await self.save(response, conversation, media, job.key.owner)
        except QuotaError as error:
            note = f"Its input was not stored, so it cannot be continued. {error.message}"
            noted = response["gateway"] | {"notes": [*response["gateway"]["notes"], note]}
            response = response | {"gateway": noted}
            await put_without_conversation(
                self._store, job.key.owner, response, job.record["items"]
            )

    async def describe(self, response_id: str) -> Json:
        """Return a response object, or raise UnknownResponseError."""
        key, record = await self._find(response_id)
        started = key.kind == "jobs" and await self._store.file_names(key, STARTED) != []
        public: Json = record["object"] | ({"status": "in_progress"} if started else {})
        return public

    async def input_items(self, response_id: str) -> list[Json]:
        """Return a response's input as the API lists it, without the media's content."""

        def listed() -> list[Json]:
            *earlier, last = turns.values()
            items = [item for turn in earlier for item in _items_of(turn)]
            items += msgspec.json.decode(last.input)
            return [{"status": "completed"} | item for item in map_media(items, _listed_media)]

        if "items" in (record := (await self._find(response_id)).record):
            return list(record["items"])
        if not (turns := (await self._chain(response_id))[1]):
            raise _unknown(response_id)
        return await offload(_size_of(turns), listed)

    async def delete(self, response_id: str) -> None:
        """Delete a response, and stop it if it has not ended, or raise UnknownResponseError."""
        key, record = await self._find(response_id)
        if record["object"].get("background"):  # first, or the job could store it again
            await self._store.delete(replace(key, kind="jobs"))
        await self._store.delete(replace(key, kind="responses"))

    async def history(self, response_id: str) -> Conversation:
        """Return a response's input and then its output."""
        key, turns = await self._chain(response_id)
        if not turns:
            raise await self._why_no_history(response_id)
        size = _size_of(turns)
        items, holders = await offload(size, _decoded, turns)
        files = [(replace(key, id=name), digest) for digest, name in holders.items()]
        if (paths := await self._store.checkout(files, self._workspace)) is None:
            raise _no_previous(response_id)
        items = await offload(size, _with_media, items, dict(zip(holders, paths, strict=True)))
        options = msgspec.json.decode(turns[response_id].gateway)
        return Conversation(items, options, size, key, len(items))

    async def resolve(self, items: list[Json]) -> list[Json]:
        """Return the items with each item_reference replaced by the output item that it names."""
        outputs: dict[str, dict[str, Json]] = {}
        resolved = []
        for item in items:
            if item["type"] == "item_reference":
                name, param = item["id"], item["param"]
                source = f"resp_{name.partition('_')[2].rpartition('_')[0]}"
                if source not in outputs:
                    found = await self._responses.find(source)
                    output = found.record["object"]["output"] if found else ()
                    outputs[source] = {each["id"]: each for each in output}
                if name not in outputs[source]:
                    raise InvalidRequestError(
                        f"{param}: there is no output item {name[:100]!r} {_NOT_FOUND_HINT}",
                        f"{param}.id",
                    )
                item = outputs[source][name]
            resolved.append(item)
        return resolved

    async def _find(self, response_id: str) -> FoundEntry:
        """Return a response, or else its job. It is stored before that goes, so look twice."""
        if found := await self._responses.find(response_id):
            return found
        job = await self._jobs.find(response_id) if response_id.startswith("resp_") else None
        if found := job or await self._responses.find(response_id):
            return found
        raise _unknown(response_id)

    async def _chain(self, response_id: str) -> tuple[EntryKey, dict[str, StoredTurn]]:
        """Return a response's key and its turns, or no turns if it has no conversation."""
        for key in self._responses.keys(response_id):
            if turns := await self._store.chain(key):
                return key, {} if bytes(turns[response_id].input) == b"null" else turns
        return key, {}

    async def _why_no_history(self, response_id: str) -> UnknownPreviousError:
        try:
            status = (await self.describe(response_id))["status"]
        except UnknownResponseError:
            return _no_previous(response_id)
        why = "was stored without its input" if status in _ANSWERED else f"is {status}"
        message = f"The response {response_id!r} {why}, so it cannot be continued."
        return UnknownPreviousError(message, "previous_response_id")


async def put_without_conversation(
    store: Store, owner: str, response: Json, items: list[Json]
) -> None:
    """Store a background response that cannot be continued, unless it is stored already.

    It takes the place of its job, so the quota does not refuse it.
    """
    key, expires_at = EntryKey(owner, "responses", response["id"]), int(time.time()) + store.ttl_s
    record = {"object": response, "input": None, "items": items}
    with suppress(EntryExistsError):
        await store.put(key, record, {}, expires_at, JOBS, force=True)


def listed_items(response_id: str, conversation: Conversation) -> list[Json]:
    """Return the input of a response that has not run, as the API lists it."""

    def listed(part: Media) -> Json:
        return _listed_media(
            {"kind": part.declared, "name": part.name, "file_id": part.file_id or None}
        )

    return _named(response_id, map_media(conversation.items, listed), 0)


def _listed_media(media: Json) -> Json:
    keys = {"file_id": media.get("file_id")}
    return keys if media["kind"] == "image" else keys | {"filename": media["name"] or None}


def _named(response_id: str, items: list[Json], first: int) -> list[Json]:
    """Return input items, the first of which has this number, each with an id and a status."""
    return [
        {"id": item_id(response_id, item["type"], f"i{at}"), "status": "completed"} | item
        for at, item in enumerate(items, first)
    ]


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
    named = _named(response["id"], map_media(conversation.items[first:], describe), first)
    record = {"object": response, "input": named, "gateway": conversation.options}
    return record | ({"previous": conversation.previous.id} if conversation.previous else {}), files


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
