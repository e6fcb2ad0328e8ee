"""Analyse a video file, by a sparse scan or a dense one. This side hands out jobs and waits.

A dense scan is many short jobs in a queue of its own. So other media never waits for it, scans
take turns, and one that is cancelled resumes from the segments in the cache.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from gateway.config.media import MediaSettings
from gateway.core.media import StoredFile
from gateway.core.principal import Principal
from gateway.media import costs
from gateway.media.jobs import (
    Decoder,
    analyse_video,
    index_video,
    plan_scan,
    scan_segment,
    store_scan,
)
from gateway.media.nvdec.queue import NvdecQueue
from gateway.media.runner import CachedRunner, in_parallel
from gateway.media.scan_types import IndexedVideo, ScannedSegment, ScanPlan, StoredIndex
from gateway.media.types import DecodeBudget, SamplingSpec, VideoInfo
from gateway.workers.queue import WorkerQueue
from gateway.workers.workspace import Workspace

T = TypeVar("T")
Args = TypeVarTuple("Args")


class ScanWatchers:
    """Tells requests how far the dense scans of their files have come.

    It goes by file, since a request may be waiting for a scan that another has begun. It also goes
    by owner, so that no key learns what another has sent.
    """

    def __init__(self) -> None:
        self._watchers: dict[Callable[[int, int], None], set[tuple[str, str]]] = {}

    @contextmanager
    def watching(
        self, files: Iterable[StoredFile], principal: Principal, tell: Callable[[int, int], None]
    ) -> Iterator[None]:
        """Call `tell` with a scan's finished segments and their total, until the block ends."""
        self._watchers[tell] = {(principal.owner, file.digest) for file in files}
        try:
            yield
        finally:
            del self._watchers[tell]

    def report(self, file: StoredFile, principal: Principal, done: int, total: int) -> None:
        for tell, watched in self._watchers.items():
            if (principal.owner, file.digest) in watched:
                tell(done, total)


class VideoAnalyser:
    def __init__(
        self,
        settings: MediaSettings,
        runner: CachedRunner,
        decoders: WorkerQueue,
        scanners: WorkerQueue,
        nvdec: NvdecQueue | None,
    ) -> None:
        self._settings = settings
        self._runner = runner
        self._decoders = decoders
        self._scanners = scanners
        self._nvdec = nvdec
        self.watchers = ScanWatchers()

    async def analyse(
        self, file: StoredFile, sampling: SamplingSpec, workspace: Workspace
    ) -> VideoInfo:
        """Return the video's stored frames. A follow-up finds them in one lookup."""
        limits, out = self._settings, workspace.new_path()
        key = file, sampling, limits.video.decoder, limits.max_duration_s
        work = None if sampling.scan == "sparse" else limits.video.max_scan_pixels
        run = partial(self._analyse, file, sampling, workspace, out)
        return await self._runner.cached(
            "analyse_video", (*key, work), VideoInfo, workspace, run, out
        )

    async def _analyse(
        self, file: StoredFile, sampling: SamplingSpec, workspace: Workspace, out: Path
    ) -> VideoInfo:
        indexing_s = costs.indexing_s(costs.size_of(file))
        index = await self._runner.run(
            self._decoders, StoredIndex, workspace, index_video, file, estimate_s=indexing_s
        )
        video, limits = IndexedVideo(file, index), self._settings
        length_s = min(index.duration_s, sampling.end_s or math.inf) - sampling.start_s
        if sampling.scan == "sparse" or length_s * sampling.fps <= sampling.max_frames:
            return await self._sparse(video, sampling, workspace, out)
        args = video, sampling, limits.max_duration_s, limits.video.max_scan_pixels
        plan = await self._decode(
            self._decoders,
            plan_scan,
            *args,
            workspace.new_path(),
            workspace=workspace,
            estimate_s=costs.SCAN_SEGMENT_S,
        )
        if plan.segments:
            info = await self._dense(video, sampling, plan, workspace, out)
        else:
            info = await self._sparse(video, sampling, workspace, out)
        return replace(info, notes=info.notes + plan.notes)

    async def _sparse(
        self,
        video: IndexedVideo,
        sampling: SamplingSpec,
        workspace: Workspace,
        out: Path,
        *,
        overview: bool = False,
    ) -> VideoInfo:
        limits = self._settings
        args = video, sampling, limits.max_duration_s, overview
        budget, estimate_s = self._budget(self._decoders, workspace), _sampling_s(video, sampling)
        return await self._decode(
            self._decoders,
            analyse_video,
            *args,
            budget,
            out,
            workspace=workspace,
            estimate_s=estimate_s,
        )

    async def _dense(
        self,
        video: IndexedVideo,
        sampling: SamplingSpec,
        plan: ScanPlan,
        workspace: Workspace,
        out: Path,
    ) -> VideoInfo:
        finished = itertools.count(1)

        async def scan(segment: tuple[int, int]) -> ScannedSegment:
            # The family is in no key: a segment's frames are compared as they are stored.
            key, found = (video, plan.file, segment), workspace.new_path()
            run = partial(
                self._decode,
                self._scanners,
                scan_segment,
                *key,
                sampling.family,
                found,
                workspace=workspace,
                estimate_s=costs.SCAN_SEGMENT_S,
            )
            decoder = ("nvdec",) if self._nvdec else ()  # decord leaves scans to PyAV
            scanned = await self._runner.cached(
                "scan_segment", key + decoder, ScannedSegment, workspace, run, found
            )
            self.watchers.report(
                video.file, workspace.principal, next(finished), len(plan.segments)
            )
            return scanned

        # First, so that a video which cannot be shown is refused before it is scanned.
        few = replace(sampling, max_frames=plan.overview_frames)
        overview = await self._sparse(video, few, workspace, workspace.new_path(), overview=True)
        segments = await in_parallel(scan, plan.segments, self._scanners.size)
        args = video, sampling, plan, segments, overview
        budget = self._budget(self._scanners, workspace)
        estimate_s = costs.frames_s(sampling.max_frames, 0)
        return await self._decode(
            self._scanners,
            store_scan,
            *args,
            budget,
            out,
            workspace=workspace,
            estimate_s=estimate_s,
        )

    async def _decode(
        self,
        queue: WorkerQueue,
        job: Callable[[Decoder, *Args], T],
        *args: *Args,
        workspace: Workspace,
        estimate_s: float,
    ) -> T:
        """Run a job on the GPU, if there is one and it can, or else in `queue`."""
        decoder: Decoder = self._settings.video.decoder
        if self._nvdec:
            decoder, scan = "pyav", queue is self._scanners
            result = await self._nvdec.attempt(
                job, *args, workspace=workspace, estimate_s=estimate_s, scan=scan
            )
            if result is not None:
                return result
        return await queue.run(job, decoder, *args, workspace=workspace, estimate_s=estimate_s)

    def _budget(self, queue: WorkerQueue, workspace: Workspace) -> DecodeBudget:
        """Return what a job may use now. It is in no key, since it changes no frame."""
        threads = max(1, queue.idle_for(workspace.principal))
        return DecodeBudget(threads, self._settings.max_worker_bytes)


def _sampling_s(video: IndexedVideo, sampling: SamplingSpec) -> float:
    return costs.sampling_s(sampling, video.index.duration_s, costs.size_of(video.file))
