"""One backend, alone behind the gateway's own pipeline."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from gateway.chat.decode import decode_chat
from gateway.chat.request import Json
from gateway.config.settings import BackendSettings, CacheSettings, Settings
from gateway.exchange import Exchange, Report
from gateway.fleet.dispatch import Dispatcher
from gateway.fleet.fleet import Fleet, member_for
from gateway.fleet.health import Watch
from gateway.fleet.member import Member
from gateway.media.service import MediaService
from gateway.media.workspace import Workspace
from gateway.pipeline import Pipeline
from gateway.reply.events import events_in, text_of

_NO_CACHE = CacheSettings(disk_bytes=0)


@dataclass(frozen=True)
class Answer:
    text: str
    prompt_tokens: int
    report: Report


class Patient:
    def __init__(self, member: Member, pipeline: Pipeline, settings: Settings) -> None:
        self.member = member
        self._pipeline = pipeline
        self._spool_dir = settings.server.spool_dir

    async def ask(self, question: str, *media: Json, **fields: object) -> Answer:
        """Thinking is off unless `fields` say otherwise."""
        content = [*media, {"type": "text", "text": question}]
        body = {"messages": [{"role": "user", "content": content}], "stream": True}
        encoded = json.dumps(body | {"enable_thinking": False} | fields).encode()
        request = decode_chat(encoded, 2 * len(encoded))
        exchange = Exchange("doctor", Workspace(self._spool_dir))
        try:
            async with aclosing(await self._pipeline.chat(request, exchange)) as batches:
                updates = [update async for batch in batches for update in batch]
        finally:
            exchange.workspace.close()
        text = text_of(events_in(updates))
        counted = (updates[-1].fields.get("usage") or {}).get("prompt_tokens")
        return Answer(text.strip(), counted if isinstance(counted, int) else 0, exchange.report)


@asynccontextmanager
async def admit(entry: BackendSettings, settings: Settings) -> AsyncIterator[Patient]:
    member = member_for(entry, settings)
    media = MediaService(settings.media.model_copy(update={"cache": _NO_CACHE}))
    try:
        await Watch(member).check()
        member.checked.set()
        fleet = Fleet([member], settings, Dispatcher(settings.routing))
        yield Patient(member, Pipeline(fleet, media, settings), settings)
    finally:
        await media.aclose()
        await member.backend.close()
