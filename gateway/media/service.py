"""The event loop's side of media preparation: it only hands out jobs and waits."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from types import NoneType
from typing import TypeVar, TypeVarTuple

from gateway.chat.request import ChatRequest, MediaPart, Stored
from gateway.chat.wishes import Clip
from gateway.config.settings import MediaSettings
from gateway.errors import blaming
from gateway.fit.facts import (
    AudioFacts,
    DocumentFacts,
    Facts,
    Headers,
    ImageFacts,
    Item,
    Probed,
    TextFacts,
    VideoFacts,
)
from gateway.fit.pieces import Piece, TextForm, VideoForm
from gateway.fit.scan import Order
from gateway.media.audio import analyse_audio
from gateway.media.cache.cache import Cache
from gateway.media.cache.keys import key_for
from gateway.media.document.analyse import analyse_document
from gateway.media.document.text import analyse_text
from gateway.media.fetch import Allowance
from gateway.media.pool import Workers
from gateway.media.probe import probe
from gateway.media.processes import Processes
from gateway.media.render import render_media, render_text
from gateway.media.sheet import Thumbnail, draw_thumbnails
from gateway.media.sniff import promises_media
from gateway.media.sources import Sources
from gateway.media.video.analyse import analyse_video
from gateway.media.video.sequence import analyse_sequence
from gateway.media.video.split import Spare
from gateway.media.workspace import Workspace

T = TypeVar("T")
R = TypeVar("R")
Args = TypeVarTuple("Args")
INTAKE_S = 60


class MediaService:
    def __init__(
        self, settings: MediaSettings, looked_up: Callable[[str, bool], None] | None = None
    ) -> None:
        """`looked_up` hears of each use of the cache: the stage, and whether it was a hit."""
        self._settings = settings
        self._looked_up = looked_up
        self._processes = Processes(settings.max_worker_bytes)
        # Two queues, so that parsing a body or refusing a request never waits for long decodes.
        self._intake = Workers(settings, min(settings.timeout_s, INTAKE_S), self._processes)
        self._decoders = Workers(settings, settings.timeout_s, self._processes)
        self._sources = Sources(settings.fetch, self._intake, self._decoders)
        self._cache = Cache(settings.cache)

    async def aclose(self) -> None:
        self._cache.close()
        self._processes.close()
        await self._sources.close()

    @property
    def waiting(self) -> dict[str, int]:
        return {"intake": self._intake.waiting, "decode": self._decoders.waiting}

    async def parse(self, job: Callable[[*Args], T], *args: *Args) -> T:
        """Run a decoder whose input is too large for the event loop."""
        return await self._intake.run(job, *args)

    async def probe(self, parts: Sequence[MediaPart], workspace: Workspace) -> list[Probed]:
        """Afterwards each part's source is a file."""
        allowance = Allowance(self._settings.fetch.max_bytes)

        async def one(part: MediaPart) -> Probed:
            with blaming(part.param):
                if not isinstance(part.source, Stored):
                    part.source = await self._sources.store(part.source, workspace, allowance)
                may_be_text = not part.declared and not promises_media(part.name, part.mime)
                args = part.stored, part.declared, may_be_text, self._settings.max_pixels
                job = partial(self._intake.run, probe, *args)
                headers = await self._cached("probe", args, Headers, workspace.new_path(), job)
                return Probed(part, headers)

        return await self._each(one, parts)

    async def analyse(
        self,
        media: Sequence[Probed],
        orders: dict[str, Order],
        request: ChatRequest,
        workspace: Workspace,
    ) -> list[Item]:
        """`orders` holds one for each video, by its part's path."""

        async def one(probed: Probed) -> Item:
            with blaming(probed.part.param):
                if order := orders.get(probed.part.param):
                    return await self._video(probed, order, request, workspace)
                facts = await self._facts(probed, request, workspace.new_path())
                return Item(probed.part, facts, probed.headers.notes)

        return await self._each(one, media)

    async def render(
        self, pieces: Sequence[Piece], workspace: Workspace, *, keep: bool
    ) -> list[Path | str]:
        """For each piece, the file that holds its data URL, or its text."""

        async def one(piece: Piece) -> Path | str:
            if isinstance(piece.form, TextForm):
                return await asyncio.to_thread(render_text, piece.form)
            out = workspace.new_path()
            args = piece.form, self._settings.max_pixels
            with blaming(piece.part.param):
                if keep:
                    await self._once(NoneType, out, render_media, *args)
                else:
                    await self._decoders.run(render_media, *args, out)
            return out

        return await self._each(one, pieces)

    async def sound(
        self, file: Stored, clip: Clip, origin_s: float | None, out: Path
    ) -> AudioFacts:
        args = file, clip, origin_s, self._settings.max_duration_s
        return await self._once(AudioFacts, out, analyse_audio, *args)

    async def thumbnails(self, video: VideoForm, workspace: Workspace) -> list[Thumbnail]:
        return await self._once(list[Thumbnail], workspace.new_path(), draw_thumbnails, video)

    async def remembered(
        self, key: object, kind: type[T], workspace: Workspace, job: Callable[[], Awaitable[T]]
    ) -> T:
        """For what a backend made of some media. `key` is all that decides it."""
        return await self._cached("transcribe", (key,), kind, workspace.new_path(), job)

    async def _facts(self, probed: Probed, request: ChatRequest, out: Path) -> Facts:
        file, wishes, limits = probed.part.stored, request.wishes, self._settings
        if probed.headers.size:
            return ImageFacts(probed.headers.size)
        if probed.kind == "audio":
            return await self.sound(file, wishes.audio, None, out)
        if probed.kind == "text":
            max_bytes = limits.document.max_text_bytes
            return await self._once(TextFacts, out, analyse_text, file, max_bytes)
        args = file, wishes.document.pages, limits.document, limits.max_pixels
        return await self._once(DocumentFacts, out, analyse_document, *args)

    async def _video(
        self, probed: Probed, order: Order, request: ChatRequest, workspace: Workspace
    ) -> Item:
        file, scan, limits = probed.part.stored, order.scan, self._settings
        out = workspace.new_path()
        if file.frame_bytes:
            sequence = file, request.clock, scan, limits.max_pixels
            facts = await self._once(VideoFacts, out, analyse_sequence, *sequence)
        else:
            video = file, scan, limits.video.decoder, limits.max_duration_s
            spare = Spare(max(1, self._decoders.idle), limits.max_worker_bytes)
            run = partial(self._decoders.run, analyse_video, *video, spare, out)
            facts = await self._cached("analyse_video", video, VideoFacts, out, run)
        sound = None
        if probed.headers.has_sound and order.soundtrack:
            clip = Clip(start_s=scan.start_s, end_s=scan.end_s)
            sound = await self.sound(file, clip, facts.origin_s, workspace.new_path())
        return Item(probed.part, facts, probed.headers.notes + order.notes, sound, order.max_frames)

    async def _once(
        self, kind: type[T], out: Path, job: Callable[[*Args, Path], T], *args: *Args
    ) -> T:
        """A job's arguments are all that decides its result, so they are its key."""
        run = partial(self._decoders.run, job, *args, out)
        return await self._cached(job.__name__, args, kind, out, run)

    async def _cached(
        self,
        name: str,
        args: Sequence[object],
        kind: type[T],
        out: Path,
        job: Callable[[], Awaitable[T]],
    ) -> T:
        hit = True

        def missed() -> Awaitable[T]:
            nonlocal hit
            hit = False
            return job()

        result = await self._cache.get(key_for(name, *args), kind, out, missed)
        if self._looked_up:
            self._looked_up(name.partition("_")[0], hit)
        return result

    async def _each(self, work: Callable[[T], Awaitable[R]], inputs: Sequence[T]) -> list[R]:
        """In parallel, but never so many at once that one request fills the queue."""
        if len(inputs) < 2:
            return [await work(entry) for entry in inputs]
        turns = asyncio.Semaphore(self._decoders.size)

        async def in_turn(entry: T) -> R:
            async with turns:
                return await work(entry)

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_turn(entry)) for entry in inputs]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]
