"""Run one request of any wire format, from its decoded body to its reply's bytes. No HTTP."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from gateway.core.context import RequestContext
from gateway.core.request import Request
from gateway.engine.interface import Generator
from gateway.formats.base import Decoded, Encoder, WireFormat
from gateway.runtime.services import Services
from gateway.storage.files import FileStore


@dataclass
class Inference:
    """Starting is a step of its own, so that a caller can see the request before the reply."""

    request: Request
    encoder: Encoder
    generator: Generator
    context: RequestContext

    @classmethod
    async def start(
        cls,
        wire: WireFormat[Decoded],
        decoded: Decoded,
        services: Services,
        context: RequestContext,
    ) -> Self:
        """Join the request to the uploads and responses that it names, and choose its flow."""
        request, encoder = await wire.start(decoded, services, context)
        request = await FileStore(services.store, context).attach(request)
        flow: Generator = services.transcriber if request.transcription else services.chat
        return cls(request, encoder, flow, context)

    async def run(self, write: Callable[[bytes], Awaitable[None]]) -> bytes:
        """Write a stream's events as they come. Return its last events, or the reply's body."""
        context, feed = self.context, self.encoder.feed
        prepared = await self.generator.prepare(self.request, context)
        async with aclosing(self.generator.generate(prepared, context)) as reply:
            async for chunks in reply:
                if events := feed(chunks):
                    await write(events)
        # Before the client hears of the end, since it may continue from this reply at once.
        await self.encoder.save(prepared.request.media, context)
        return self.encoder.finish(context.metadata)
