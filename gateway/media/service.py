"""Probe, analyse and render media. This is the event loop's side: it hands out jobs and waits."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Literal, TypeVar, TypeVarTuple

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
from gateway.media import costs
from gateway.media.align.aligner import Aligner
from gateway.media.cache.cache import Cache
from gateway.media.downloads import DownloadBudget
from gateway.media.files import naming, render_text
from gateway.media.jobs import (
    analyse_audio,
    analyse_document,
    analyse_page,
    analyse_sequence,
    analyse_text,
    count_pages,
    draw_thumbnails,
    probe,
    render_media,
    split_text,
)
from gateway.media.nvdec.queue import NvdecQueue, OnNvdecJob
from gateway.media.runner import CachedRunner, OnLookup, in_parallel
from gateway.media.sniff import office_suffix, promises_media
from gateway.media.sources import Sources
from gateway.media.types import (
    AnalysedMedia,
    AnalysisJob,
    AudioInfo,
    AudioSpec,
    DocumentInfo,
    ImageInfo,
    ImageSpec,
    MediaInfo,
    PageCount,
    Passage,
    ProbedMedia,
    ProbeResult,
    RenderSpec,
    SamplingSpec,
    Span,
    TextInfo,
    TextSpec,
    Thumbnail,
    VideoInfo,
    VideoSpec,
)
from gateway.media.videos import VideoAnalyser
from gateway.workers.lane import Lane
from gateway.workers.pool import ProcessPool, default_size
from gateway.workers.queue import JobErrors, WorkerQueue
from gateway.workers.workspace import Workspace

T = TypeVar("T")
R = TypeVar("R")
# Told of a part that cannot be read. If it returns True, the part has no result and no error.
OnFault = Callable[[InvalidRequestError], bool]
Args = TypeVarTuple("Args")
INTAKE_S = 60


def worker_queue(
    settings: MediaSettings,
    timeout_s: float,
    processes: ProcessPool,
    small_lane: Lane | None = None,
    spare: int = 0,
) -> WorkerQueue:
    """Return a queue for media jobs, whose errors name the setting that each one met.

    It leaves the cores of `spare` workers to other queues, where there are enough.
    """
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
    # Small jobs and a scan's segments end soon. Any other job of a batch may take minutes.
    lane = Lane(_workers(settings, spare), settings.max_queue, passes_batches=bool(small_lane))
    return WorkerQueue(processes, lane, timeout_s, errors, small_lane)


def _workers(settings: MediaSettings, spare: int = 0) -> int:
    return max(1, (settings.workers or default_size()) - spare)


class MediaService:
    """Runs each stage of media preparation in the workers, through the cache."""

    def __init__(
        self,
        settings: MediaSettings,
        on_lookup: OnLookup | None = None,
        store_url: str | None = None,
        on_nvdec_job: OnNvdecJob | None = None,
    ) -> None:
        """`store_url` is where the gateway's own store is, which no part may name."""
        self._settings = settings
        self._processes = ProcessPool(settings.max_worker_bytes)
        # Three queues, so that parsing a body or refusing a request never waits for a decode, nor
        # a decode for a dense scan. The first two share a lane for their small jobs.
        small = Lane(_workers(settings), settings.max_queue)
        intake_s = min(settings.timeout_s, INTAKE_S)
        self._intake = worker_queue(settings, intake_s, self._processes, small)
        self._decoders = worker_queue(settings, settings.timeout_s, self._processes, small)
        self._scanners = worker_queue(settings, settings.timeout_s, self._processes, spare=1)
        self._sources = Sources(settings.fetch, store_url, self._intake, self._decoders)
        self._cache = Cache(settings.cache)
        self._runner = CachedRunner(self._cache, on_lookup)
        on_gpu = settings.video.decoder == "nvdec"
        self._nvdec = NvdecQueue(settings, on_nvdec_job) if on_gpu else None
        self._videos = VideoAnalyser(
            settings, self._runner, self._decoders, self._scanners, self._nvdec
        )
        self.scans = self._videos.watchers
        self._aligner = Aligner(settings, self._runner)

    async def aclose(self) -> None:
        self._cache.close()
        self._processes.close()
        if self._nvdec:
            self._nvdec.close()
        await self._aligner.aclose()
        await self._sources.close()

    @property
    def waiting(self) -> dict[str, int]:
        queues = {"intake": self._intake, "decode": self._decoders, "scan": self._scanners}
        if self.can_align:
            queues["align"] = self._aligner.queue
        if self._nvdec:
            queues["nvdec"] = self._nvdec.queue
        return {name: queue.waiting for name, queue in queues.items()}

    @property
    def only_scanning(self) -> bool:
        """Whether dense scans are running, and no other job is."""
        scans, others = self._nvdec.running if self._nvdec else (0, 0)
        scanning = self._scanners.busy or scans > 0
        return scanning and not (self._intake.busy or self._decoders.busy or others)

    @property
    def can_align(self) -> bool:
        """Whether the extra `align` is installed, and `media.speech.align` is on."""
        return self._aligner.enabled

    async def parse(
        self,
        job: Callable[[*Args], T],
        *args: *Args,
        workspace: Workspace,
        size: int,
    ) -> T:
        """Run a decoder whose input, of about `size` bytes, is too large for the event loop."""
        estimate_s = costs.copying_s(size)
        return await self._intake.run(job, *args, workspace=workspace, estimate_s=estimate_s)

    async def probe(
        self, parts: Sequence[Media], workspace: Workspace, on_fault: OnFault | None = None
    ) -> list[ProbedMedia]:
        """Store each part's bytes in the workspace, and read its headers."""
        budget = DownloadBudget(self._settings.fetch.max_bytes)

        async def one(part: Media) -> ProbedMedia:
            with naming(part):
                if not isinstance(part.source, StoredFile):
                    file = await self._sources.store(part.source, workspace, budget)
                    part = replace(part, source=file)
                may_be_text = not part.declared and not promises_media(part.name, part.mime)
                max_pixels, suffix = self._settings.max_pixels, office_suffix(part.name)
                args = part.stored, part.declared, may_be_text, max_pixels, suffix
                is_image = part.declared == "image" or part.mime.startswith("image/")
                estimate_s = costs.probing_s(costs.size_of(part.stored), is_image=is_image)
                job = partial(
                    self._intake.run, probe, *args, workspace=workspace, estimate_s=estimate_s
                )
                result = await self._runner.cached("probe", args, ProbeResult, workspace, job)
                return ProbedMedia(part, result)

        return await self._each(one, parts, on_fault)

    async def analyse(
        self, jobs: Sequence[AnalysisJob], workspace: Workspace, on_fault: OnFault | None = None
    ) -> list[AnalysedMedia]:
        """Decode each part once, for all the backends that might get it."""

        async def one(job: AnalysisJob) -> AnalysedMedia:
            with naming(job.media.part):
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
            with error_param(specs[spec]):
                return spec, await self._render(spec, workspace, cache=cache)

        return dict(await self._each(one, list(specs), on_fault))

    async def draw(
        self, part: Media, specs: Sequence[ImageSpec], workspace: Workspace
    ) -> list[Path]:
        """Return the file that holds the data URL of each of a document's images."""
        with naming(part):
            return await self._each(partial(self._render, workspace=workspace), specs, None)

    async def page_count(self, part: Media, workspace: Workspace) -> PageCount:
        args = part.stored, self._settings.document, self._settings.max_pixels
        estimate_s = costs.page_s(costs.size_of(part.stored))
        with naming(part):
            return await self._once(PageCount, workspace, estimate_s, count_pages, *args)

    async def page(self, part: Media, number: int, workspace: Workspace) -> DocumentInfo:
        """Analyse one of a document's pages, and no other."""
        args = part.stored, number, self._settings.document, self._settings.max_pixels
        estimate_s = costs.page_s(costs.size_of(part.stored))
        with naming(part):
            return await self._once(DocumentInfo, workspace, estimate_s, analyse_page, *args)

    async def text(self, part: Media, workspace: Workspace) -> TextInfo:
        """Convert a text file to UTF-8."""
        args = part.stored, self._settings.document.max_text_bytes
        estimate_s = costs.text_s(costs.size_of(part.stored))
        with naming(part):
            return await self._once(TextInfo, workspace, estimate_s, analyse_text, *args)

    async def sound(
        self, file: StoredFile, clip: Clip, workspace: Workspace, video: VideoInfo | None = None
    ) -> AudioInfo:
        """Decode a recording, or the soundtrack of `video`."""
        origin_s, estimate_s = None, costs.recording_s(costs.size_of(file))
        if video:
            length_s = (clip.end_s or video.duration_ms / 1000) - clip.start_s
            origin_s, estimate_s = video.origin_s, costs.sound_s(max(0, length_s))
        args = file, clip, origin_s, self._settings.max_duration_s
        return await self._once(AudioInfo, workspace, estimate_s, analyse_audio, *args)

    async def align(
        self, sound: AudioInfo, words: Sequence[str], workspace: Workspace
    ) -> list[tuple[float, float]] | None:
        """Return each word's start and end, in seconds from the start of the piece.

        Return None if the text is not what the model hears. Raise `UnavailableError` if the model
        cannot be loaded or run.
        """
        return await self._aligner.align(sound, words, workspace)

    async def thumbnails(self, video: VideoSpec, workspace: Workspace) -> list[Thumbnail]:
        estimate_s = costs.frames_s(len(video.info.times_ms), 0)
        return await self._once(list[Thumbnail], workspace, estimate_s, draw_thumbnails, video)

    async def passages(
        self, file: StoredFile, spans: Sequence[Span], max_tokens: int, workspace: Workspace
    ) -> list[list[Passage]]:
        """Split each span of a UTF-8 file into passages of at most `max_tokens`."""
        args, estimate_s = (file, spans, max_tokens), costs.text_s(costs.size_of(file))
        return await self._once(list[list[Passage]], workspace, estimate_s, split_text, *args)

    async def cached_reply(
        self,
        task: Literal["transcribe", "read_page"],
        key: object,
        kind: type[T],
        workspace: Workspace,
        job: Callable[[], Awaitable[T]],
    ) -> T:
        """Run a model call on some media once. `key` is all that decides its result."""
        return await self._runner.cached(task, (key,), kind, workspace, job)

    async def _analyse(self, job: AnalysisJob, workspace: Workspace) -> AnalysedMedia:
        part, probed = job.media.part, job.media.result
        notes, start_s = probed.notes + job.notes, job.clip.start_s
        if not job.videos:
            info = await self._info(job, workspace)
            return AnalysedMedia(part, info, notes, start_s=start_s)
        decoded = {
            video.sampling.family.frame_geometry: (
                await self._frames(job, video.sampling, workspace),
                video.max_frames,
            )
            for video in job.videos
        }
        (frames, max_frames), sound = next(iter(decoded.values())), None
        if probed.has_sound and job.soundtrack:
            sound = await self.sound(part.stored, job.clip, workspace, frames)
        listed = job.dense_mp4 and frames.scanned > len(frames.times_ms)
        return AnalysedMedia(
            part, frames, notes, sound, start_s, max_frames, decoded, lists_times=listed
        )

    async def _info(self, job: AnalysisJob, workspace: Workspace) -> MediaInfo:
        """Analyse anything but a video."""
        file, probed, limits = job.media.part.stored, job.media.result, self._settings
        if probed.size:
            return ImageInfo(probed.size)
        if probed.kind == "audio":
            return await self.sound(file, job.clip, workspace)
        if probed.kind == "text":
            return await self.text(job.media.part, workspace)
        args = file, job.pages, limits.document, limits.max_pixels
        estimate_s = costs.document_s(costs.size_of(file))
        return await self._once(DocumentInfo, workspace, estimate_s, analyse_document, *args)

    async def _frames(
        self, job: AnalysisJob, sampling: SamplingSpec, workspace: Workspace
    ) -> VideoInfo:
        file, limits = job.media.part.stored, self._settings
        if file.frame_bytes:
            sequence = file, job.clock, sampling, limits.max_pixels
            estimate_s = costs.frames_s(min(len(file.frame_bytes), sampling.max_frames), 0)
            return await self._once(VideoInfo, workspace, estimate_s, analyse_sequence, *sequence)
        return await self._videos.analyse(file, sampling, workspace)

    async def _render(
        self, spec: ImageSpec | VideoSpec | AudioSpec, workspace: Workspace, *, cache: bool = True
    ) -> Path:
        out, estimate_s = workspace.new_path(), costs.rendering_s(spec)
        args, queue = (spec, self._settings.max_pixels), self._decoders
        if cache:
            await self._runner.run(
                queue, NoneType, workspace, render_media, *args, estimate_s=estimate_s, out=out
            )
        else:
            await queue.run(render_media, *args, out, workspace=workspace, estimate_s=estimate_s)
        return out

    async def _once(
        self,
        kind: type[T],
        workspace: Workspace,
        estimate_s: float,
        job: Callable[[*Args, Path], T],
        *args: *Args,
    ) -> T:
        return await self._runner.run(
            self._decoders, kind, workspace, job, *args, estimate_s=estimate_s
        )

    async def _each(
        self, work: Callable[[T], Awaitable[R]], inputs: Sequence[T], on_fault: OnFault | None
    ) -> list[R]:
        """Run `work` on the inputs in parallel, and leave out those that `on_fault` excuses."""

        async def excusing(entry: T) -> list[R]:
            try:
                return [await work(entry)]
            except (MediaError, MediaLimitError) as fault:
                if not (on_fault and on_fault(fault)):
                    raise
                return []

        return list(chain(*await in_parallel(excusing, inputs, self._decoders.size)))
