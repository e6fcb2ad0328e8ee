"""Probe, analyse and render media. This is the event loop's side: it hands out jobs and waits."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import NoneType
from typing import TypeVar, TypeVarTuple

from gateway.config.media import MediaSettings
from gateway.core.errors import (
    EmptyClipError,
    InvalidRequestError,
    MediaError,
    MediaLimitError,
    UnavailableError,
    error_param,
)
from gateway.core.media import StoredFile
from gateway.core.options import Clip
from gateway.core.request import Media
from gateway.media.cache.cache import Cache
from gateway.media.cache.keys import key_for
from gateway.media.files import render_text
from gateway.media.jobs import (
    analyse_audio,
    analyse_document,
    analyse_sequence,
    analyse_text,
    analyse_video,
    draw_thumbnails,
    probe,
    render_media,
)
from gateway.media.sniff import promises_media
from gateway.media.sources import DownloadBudget, Sources
from gateway.media.types import (
    AnalysedMedia,
    AnalysisJob,
    AudioInfo,
    DecodeBudget,
    DocumentInfo,
    ImageInfo,
    MediaInfo,
    ProbedMedia,
    ProbeResult,
    RenderSpec,
    SamplingSpec,
    TextInfo,
    TextSpec,
    Thumbnail,
    VideoInfo,
    VideoSpec,
)
from gateway.workers.pool import JobErrors, ProcessPool, WorkerQueue, default_size
from gateway.workers.workspace import Workspace

T = TypeVar("T")
R = TypeVar("R")
# Told of a part that cannot be read. If it returns True, the part has no result and no error.
OnFault = Callable[[InvalidRequestError], bool]
Args = TypeVarTuple("Args")
INTAKE_S = 60


def worker_queue(settings: MediaSettings, timeout_s: float, processes: ProcessPool) -> WorkerQueue:
    """Return a queue for media jobs, whose errors name the setting that each one met."""
    errors = JobErrors(
        full=partial(
            UnavailableError,
            f"{settings.max_queue} media jobs are already waiting (media.max_queue). "
            "Try again shortly.",
        ),
        timed_out=partial(
            MediaError,
            f"Preparing it took over {timeout_s:g} s (media.timeout_s). "
            "Choose a clip with start_s and end_s, or fewer pages.",
        ),
        died=partial(
            MediaError,
            f"The decoder crashed on it, or needed over {settings.max_worker_bytes} bytes of "
            "memory (media.max_worker_bytes). The file may be damaged.",
        ),
    )
    size = settings.workers or default_size()
    return WorkerQueue(processes, size, settings.max_queue, timeout_s, errors)


class MediaService:
    """Runs each stage of media preparation in the workers, through the cache."""

    def __init__(
        self, settings: MediaSettings, on_lookup: Callable[[str, bool], None] | None = None
    ) -> None:
        """Call `on_lookup` at each use of the cache, with the stage and whether it was a hit."""
        self._settings = settings
        self._on_lookup = on_lookup
        self._processes = ProcessPool(settings.max_worker_bytes)
        # Two queues, so that parsing a body or refusing a request never waits for long decodes.
        self._intake = worker_queue(settings, min(settings.timeout_s, INTAKE_S), self._processes)
        self._decoders = worker_queue(settings, settings.timeout_s, self._processes)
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

    async def probe(
        self, parts: Sequence[Media], workspace: Workspace, on_fault: OnFault | None = None
    ) -> list[ProbedMedia]:
        """Store each part's bytes in the workspace, and read its headers."""
        budget = DownloadBudget(self._settings.fetch.max_bytes)

        async def one(part: Media) -> ProbedMedia:
            with error_param(part.param):
                if not isinstance(part.source, StoredFile):
                    file = await self._sources.store(part.source, workspace, budget)
                    part = replace(part, source=file)
                may_be_text = not part.declared and not promises_media(part.name, part.mime)
                args = part.stored, part.declared, may_be_text, self._settings.max_pixels
                job = partial(self._intake.run, probe, *args)
                result = await self._cached("probe", args, ProbeResult, workspace.new_path(), job)
                return ProbedMedia(part, result)

        return await self._each(one, parts, on_fault)

    async def analyse(
        self, jobs: Sequence[AnalysisJob], workspace: Workspace, on_fault: OnFault | None = None
    ) -> list[AnalysedMedia]:
        """Decode each part once, for all the backends that might get it."""

        async def one(job: AnalysisJob) -> AnalysedMedia:
            with error_param(job.media.part.param):
                while job.fallback:
                    with suppress(EmptyClipError):
                        return await self._analyse(job, workspace)
                    job = job.fallback
                return await self._analyse(job, workspace)

        return await self._each(one, jobs, on_fault)

    async def render(
        self,
        specs: Mapping[RenderSpec, str],
        workspace: Workspace,
        on_fault: OnFault | None = None,
        *,
        cache: bool = True,
    ) -> dict[RenderSpec, Path | str]:
        """Return each spec's text, or the file that holds its data URL.

        `specs` gives the path of the part that each is for, which errors name.
        """

        async def one(spec: RenderSpec) -> tuple[RenderSpec, Path | str]:
            if isinstance(spec, TextSpec):
                return spec, await asyncio.to_thread(render_text, spec)
            out = workspace.new_path()
            args = spec, self._settings.max_pixels
            with error_param(specs[spec]):
                if cache:
                    await self._once(NoneType, out, render_media, *args)
                else:
                    await self._decoders.run(render_media, *args, out)
            return spec, out

        return dict(await self._each(one, list(specs), on_fault))

    async def sound(
        self, file: StoredFile, clip: Clip, origin_s: float | None, out: Path
    ) -> AudioInfo:
        args = file, clip, origin_s, self._settings.max_duration_s
        return await self._once(AudioInfo, out, analyse_audio, *args)

    async def thumbnails(self, video: VideoSpec, workspace: Workspace) -> list[Thumbnail]:
        return await self._once(list[Thumbnail], workspace.new_path(), draw_thumbnails, video)

    async def cached_transcript(
        self, key: object, kind: type[T], workspace: Workspace, job: Callable[[], Awaitable[T]]
    ) -> T:
        """Run a model call on some media once. `key` is all that decides its result."""
        return await self._cached("transcribe", (key,), kind, workspace.new_path(), job)

    async def _analyse(self, job: AnalysisJob, workspace: Workspace) -> AnalysedMedia:
        part, probed = job.media.part, job.media.result
        notes, start_s = probed.notes + job.notes, job.clip.start_s
        if not job.videos:
            info = await self._info(job, workspace.new_path())
            return AnalysedMedia(part, info, notes, start_s=start_s)
        decoded = {
            video.sampling.family.frame_geometry: (
                await self._frames(job, video.sampling, workspace.new_path()),
                video.max_frames,
            )
            for video in job.videos
        }
        (frames, max_frames), sound = next(iter(decoded.values())), None
        if probed.has_sound and job.soundtrack:
            sound = await self.sound(part.stored, job.clip, frames.origin_s, workspace.new_path())
        return AnalysedMedia(part, frames, notes, sound, start_s, max_frames, decoded)

    async def _info(self, job: AnalysisJob, out: Path) -> MediaInfo:
        """Analyse anything but a video."""
        file, probed, limits = job.media.part.stored, job.media.result, self._settings
        if probed.size:
            return ImageInfo(probed.size)
        if probed.kind == "audio":
            return await self.sound(file, job.clip, None, out)
        if probed.kind == "text":
            max_bytes = limits.document.max_text_bytes
            return await self._once(TextInfo, out, analyse_text, file, max_bytes)
        args = file, job.pages, limits.document, limits.max_pixels
        return await self._once(DocumentInfo, out, analyse_document, *args)

    async def _frames(self, job: AnalysisJob, sampling: SamplingSpec, out: Path) -> VideoInfo:
        file, limits = job.media.part.stored, self._settings
        if file.frame_bytes:
            sequence = file, job.clock, sampling, limits.max_pixels
            return await self._once(VideoInfo, out, analyse_sequence, *sequence)
        video = file, sampling, limits.video.decoder, limits.max_duration_s
        # Not part of the key: the frames are the same on any number of cores.
        budget = DecodeBudget(max(1, self._decoders.idle), limits.max_worker_bytes)
        run = partial(self._decoders.run, analyse_video, *video, budget, out)
        return await self._cached("analyse_video", video, VideoInfo, out, run)

    async def _once(
        self, kind: type[T], out: Path, job: Callable[[*Args, Path], T], *args: *Args
    ) -> T:
        """Run a worker job through the cache. Its arguments decide its result, and are its key."""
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
        if self._on_lookup:
            self._on_lookup(name.partition("_")[0], hit)
        return result

    async def _each(
        self, work: Callable[[T], Awaitable[R]], inputs: Sequence[T], on_fault: OnFault | None
    ) -> list[R]:
        """Run `work` in parallel, but never on so many at once that it fills the queue."""
        turns = asyncio.Semaphore(self._decoders.size)

        async def in_turn(entry: T) -> list[R]:
            async with turns:
                try:
                    return [await work(entry)]
                except (MediaError, MediaLimitError) as fault:
                    if not (on_fault and on_fault(fault)):
                        raise
                    return []

        if len(inputs) < 2:
            return await in_turn(inputs[0]) if inputs else []
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_turn(entry)) for entry in inputs]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [result for task in tasks for result in task.result()]
