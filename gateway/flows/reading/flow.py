"""Answer about a text or a scan that fits no backend, from a reading of all of it in parts.

Scanned pages are read first. If the texts then fit, they go whole. Otherwise each part is read
with the question, and the answer gets the findings in their place.
"""

from collections import OrderedDict
from contextlib import aclosing
from dataclasses import dataclass, field
from hashlib import sha256

from gateway.config.media import ReadingSettings
from gateway.core.context import RequestContext
from gateway.core.errors import ContextError, drop_traceback
from gateway.core.events import ChunkStream
from gateway.core.request import Request
from gateway.engine.engine import Engine
from gateway.engine.interface import ChatGenerator, PreparedRequest
from gateway.engine.preview import Preview
from gateway.flows.reading.calls import ReadingCalls
from gateway.flows.reading.counting import with_counted_texts
from gateway.flows.reading.forecast import forecast
from gateway.flows.reading.scans import read_scans
from gateway.flows.reading.selection import (
    Selection,
    is_text,
    page_readers,
    select,
    with_items,
)
from gateway.flows.reading.sizes import PartSize, part_size
from gateway.flows.reading.texts import TextReader, TextReading
from gateway.media.cache.keys import encode
from gateway.media.service import MediaService
from gateway.media.types import AnalysedMedia
from gateway.planning.plan import with_scaled_tokens

MAX_REMEMBERED = 64  # readings whose tool loops may go on
REFUSAL_FACTORS = (2, 4)  # on the estimates, each time that a backend calls the answer too long
_REUSED = "this turn continues a tool call, so its parts were not read again."


@dataclass(frozen=True)
class ReadingServices:
    engine: Engine
    media: MediaService
    settings: ReadingSettings
    remembered: OrderedDict[bytes, TextReading] = field(default_factory=OrderedDict)


class LongText:
    """A generator that wraps the engine. A request with no text file passes straight through."""

    def __init__(self, answering: ChatGenerator, services: ReadingServices) -> None:
        self._answering = answering
        self._services = services
        self._max_calls = services.settings.max_calls

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        return await self._answering.prepare(request, context)

    def generate(self, request: Request | PreparedRequest, context: RequestContext) -> ChunkStream:
        if isinstance(request, PreparedRequest) and not self._may_read(request):
            return self._answering.generate(request, context)  # one generator fewer for each chunk
        return self._read_and_answer(request, context)

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what the answer's call would be now, with a note on the calls before it."""
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        if self._may_read(prepared):
            prepared = await with_counted_texts(prepared)
            expected = forecast(prepared, self._max_calls)
            prepared = expected.answer if expected else prepared
        return await self._answering.plan(prepared, context)

    def _may_read(self, prepared: PreparedRequest) -> bool:
        allowed = self._max_calls and prepared.request.options.overflow != "reject"
        return bool(allowed and any(map(is_text, prepared.items)))

    async def _read_and_answer(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        """Answer. If the backend finds the prompt longer than we did, read more and try again."""
        answer = await self.prepare(request, context) if isinstance(request, Request) else request
        reading, factors = None, iter(REFUSAL_FACTORS)
        if self._may_read(answer):
            answer = await with_counted_texts(answer)
            reading = _Reading(self._services, answer, context)
            answer = await reading.answer_request(1) or answer
        while True:
            started = False
            try:
                async with aclosing(self._answering.generate(answer, context)) as reply:
                    async for chunks in reply:
                        started = True
                        yield chunks
                return
            except ContextError as error:
                if started or not reading:
                    raise
                for factor in factors:
                    if shorter := await reading.answer_request(factor):
                        break
                else:
                    raise
                answer = shorter
                drop_traceback(error)


class _Reading:
    """The reading of one request. What it has read once, it does not read again."""

    def __init__(
        self, services: ReadingServices, prepared: PreparedRequest, context: RequestContext
    ) -> None:
        self._services = services
        self._prepared = prepared
        self._context = context
        self._calls = ReadingCalls(services.engine, prepared, services.settings, context)
        self._readings: dict[str, TextReading] = {}

    async def answer_request(self, factor: float) -> PreparedRequest | None:
        """Return the request with what was read, if anything must be at `factor` times the size."""
        calls, services = self._calls, self._services

        def scaled() -> PreparedRequest:
            items = (with_scaled_tokens(item, factor) for item in self._prepared.items)
            return with_items(self._prepared, items)

        if not (expected := forecast(scaled(), services.settings.max_calls)):
            return None
        readers = page_readers(self._prepared)
        while (selection := select(scaled(), expected.scope)) and selection.scans:
            unscaled = {item.part.param: item for item in self._prepared.items}
            scans = [scan._replace(item=unscaled[scan.item.part.param]) for scan in selection.scans]
            read = await read_scans(scans, readers, calls, services.media, self._context)
            self._prepared = with_items(self._prepared, read)
        if not selection:
            return self._prepared
        size = part_size(scaled(), selection, calls.left)
        reader = TextReader(calls, size, services.media, self._context)
        await self._read_texts(selection, reader, size)
        readings = [self._readings[item.part.param] for item in selection.items]
        fit = reader.fit_together if selection.is_pooled else reader.fit
        found = await fit(selection.items, readings, int(selection.room / factor))
        return with_items(self._prepared, found)

    async def _read_texts(self, selection: Selection, reader: TextReader, size: PartSize) -> None:
        """Read the texts, unless the request only brings tool results for a reading just made.

        A question that is asked again is read for again, since the client wants another try.
        """
        request, remembered = self._prepared.request, self._services.remembered
        continues = any(m.role == "tool" for m in request.messages[size.question.message :])
        unread = []
        for item in selection.items:
            param, key = item.part.param, self._key(item, size)
            if param in self._readings:
                continue
            if continues and item.part.old and key in remembered:
                remembered.move_to_end(key)
                self._readings[param] = remembered[key]
                self._context.add_notes([f"{param}: {_REUSED}"])
            else:
                unread.append(item)
        if not unread:
            return
        needed = size.calls_for(unread, selection)
        readings = await reader.read(unread, spare_calls=(self._calls.left - needed) // 2)
        for item, reading in zip(unread, readings, strict=True):
            self._readings[item.part.param] = reading
            if request.tools:
                remembered[self._key(item, size)] = reading
                if len(remembered) > MAX_REMEMBERED:
                    remembered.popitem(last=False)

    def _key(self, item: AnalysedMedia, size: PartSize) -> bytes:
        request = self._prepared.request
        media = [(each.part.stored.digest, each.part.options) for each in (item, *size.companions)]
        asked = self._context.principal.owner, request.model, request.options, size.question.prompt
        return sha256(encode((asked, media))).digest()
