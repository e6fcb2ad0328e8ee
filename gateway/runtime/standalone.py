"""Run the engine on one backend with no server, for commands such as `doctor` and `inspect`."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from gateway.config.settings import Settings
from gateway.engine.engine import Engine
from gateway.flows.long_speech import LongSpeech
from gateway.flows.reading.flow import LongText, ReadingServices
from gateway.flows.transcription import Transcriber
from gateway.media.service import MediaService
from gateway.routing.dispatcher import Dispatcher
from gateway.routing.fleet import Fleet
from gateway.routing.upstream import Upstream


@asynccontextmanager
async def standalone(upstream: Upstream, settings: Settings) -> AsyncIterator[LongSpeech]:
    """Yield the generator that a server would use for chat. It leaves no cache on disk.

    The caller has checked the backend, or has said what to assume of it. It is closed afterwards.
    """
    cache = settings.media.cache.model_copy(update={"disk_bytes": 0})
    try:
        async with aclosing(
            MediaService(settings.media.model_copy(update={"cache": cache}))
        ) as media:
            upstream.checked.set()
            engine = Engine(
                Fleet([upstream], settings, Dispatcher(settings.routing)), media, settings
            )
            speech = settings.media.speech
            reading = LongText(engine, ReadingServices(engine, media, settings.media.reading))
            yield LongSpeech(reading, Transcriber(engine, media, speech), speech)
    finally:
        await upstream.backend.close()
