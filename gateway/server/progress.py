"""Report a request's steps and plan in its own stream, for `?progress=true`.

They go as comments, which SDKs ignore. A task of its own writes them, so the request never waits
for a thumbnail, or for a slow client while it holds a backend's slot.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from gateway.core.context import ExaminedSpan, Progress, RequestContext, SpanState
from gateway.core.errors import GatewayError
from gateway.core.request import Json
from gateway.engine.preview import Preview
from gateway.flows.tasks import cancel_all
from gateway.formats.base import comment
from gateway.formats.plan import filmstrip_videos, preview_body
from gateway.media.types import Thumbnail, VideoSpec
from gateway.runtime.services import Services

LAST_FILMSTRIP_S = 10  # the most that the end of a reply waits for its thumbnails
Write = Callable[[bytes], Awaitable[None]]
Draw = Callable[[VideoSpec], Awaitable[list[Thumbnail]]]


class ProgressReporter:
    """An `Observer` that writes comments. Of each kind, only the latest unsent one is kept."""

    def __init__(self, write: Write, draw: Draw | None, queued: Callable[[], int]) -> None:
        self._write = write
        self._draw = draw
        self._queued = queued
        self._unsent: dict[str, bytes] = {}
        self._changed = asyncio.Event()
        self._ending = False
        self._drawing: asyncio.Task[None] | None = None
        self._tasks = [asyncio.create_task(self._write_all())]
        self._waited: set[str] = set()
        self._waiting: set[str] = set()

    def progress(self, progress: Progress) -> None:
        self._add("progress", progress, progress.step)

    def waiting(self, call: str, *, waits: bool) -> None:
        if waits == (call in self._waiting):
            return
        self._waited.add(call)
        self._waiting ^= {call}
        self.progress(Progress("queue", len(self._waited - self._waiting), len(self._waited)))

    def spans(self, spans: Sequence[tuple[ExaminedSpan, SpanState]]) -> None:
        part = spans[0][0].part
        listed = [{"start_s": s.start_s, "end_s": s.end_s, "state": state} for s, state in spans]
        self._add("spans", {"part": part, "spans": listed}, part)

    def plan(self, preview: Preview, *, overview: bool = False) -> None:
        name = "overview" if overview else "plan"
        self._add(name, preview_body(preview, self._queued()))
        if self._drawing:
            self._drawing.cancel()  # its plan has been replaced
        if self._draw:
            self._drawing = asyncio.create_task(self._add_filmstrips(self._draw, preview, name))
            self._tasks.append(self._drawing)

    async def flush(self) -> None:
        """Write all that is left."""
        if self._drawing:
            await asyncio.wait([self._drawing], timeout=LAST_FILMSTRIP_S)
        self._ending = True
        self._changed.set()
        await self._tasks[0]

    async def aclose(self) -> None:
        await cancel_all(self._tasks)
        self._tasks, self._drawing = [], None  # their frames refer to this object

    def _add(self, name: str, data: object, about: str = "") -> None:
        key = f"{name} {about}"
        self._unsent.pop(key, None)  # so that it goes to the end
        self._unsent[key] = comment(name, data)
        self._changed.set()

    async def _add_filmstrips(self, draw: Draw, preview: Preview, of: str) -> None:
        for part, video in filmstrip_videos(preview.plan).items():
            with suppress(GatewayError, OSError):  # no reason to fail the answer
                frames = [thumbnail._asdict() for thumbnail in await draw(video)]
                strip: Json = {"of": of, "part": part, "frames": frames}
                self._add("filmstrip", strip, part)

    async def _write_all(self) -> None:
        while self._unsent or not self._ending:
            await self._changed.wait()
            self._changed.clear()
            if unsent := self._unsent:
                self._unsent = {}
                await self._write(b"".join(unsent.values()))


@asynccontextmanager
async def reporting_progress(
    write: Write, services: Services, context: RequestContext, *, filmstrips: bool
) -> AsyncIterator[None]:
    """Report on the request for the length of the block."""
    draw = partial(services.media.thumbnails, workspace=context.workspace) if filmstrips else None
    reporter = ProgressReporter(write, draw, lambda: services.fleet.dispatcher.queued)
    context.observer = reporter
    try:
        yield
        await reporter.flush()
    finally:
        context.observer = None  # it refers to the context
        await reporter.aclose()
