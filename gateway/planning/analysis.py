"""Decide what to decode of each part, from its options, the request's defaults and the pool.

One analysis serves every backend that might get the request, so a failover decodes nothing again.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from gateway.config.media import VideoSettings
from gateway.core.errors import InvalidRequestError
from gateway.core.options import Clip, GatewayOptions, PartOptions
from gateway.core.request import Json, Request
from gateway.media.types import AnalysisJob, ContentKind, ProbedMedia, SamplingSpec, VideoJob
from gateway.planning.capabilities import Capabilities
from gateway.planning.video import frame_cap

MIN_FPS = 1e-5
_SELECTORS = ("start_s", "end_s", "pages")  # the options that can select nothing


def analysis_jobs(
    request: Request,
    media: Sequence[ProbedMedia],
    settings: VideoSettings,
    backends: Sequence[Capabilities],
) -> list[AnalysisJob]:
    """Return one job for each part, with fallback jobs for a clip that may select nothing."""
    first_video = next((entry for entry in media if entry.kind == "video"), None)
    jobs = []
    for entry in media:
        job = None
        for options, notes in reversed(_candidate_options(entry, request.options)):
            clip = Clip(start_s=options.start_s or 0, end_s=options.end_s)
            job = AnalysisJob(entry, clip, options.pages, notes=notes, fallback=job)
            if entry.kind == "video":
                full = (options.scan or settings.scan) == "full"
                dense_mp4 = full or bool(request.options.video.search)
                job = replace(job, clock=request.clock, dense_mp4=dense_mp4)
                job = _with_video_jobs(job, options, settings, backends, first=entry is first_video)
        assert job, "a part has at least one set of options"
        jobs.append(job)
    return jobs


def _candidate_options(
    entry: ProbedMedia, defaults: GatewayOptions
) -> list[tuple[PartOptions, tuple[str, ...]]]:
    """Return the options to try in turn until some select content, each with its notes.

    A new part has one candidate. An earlier turn's must not fail on a clip that was meant for the
    latest turn's media, so it falls back to its own clip, and then to its whole length.
    """
    part, supported = entry.part, _defaults_for(entry.kind, defaults)
    own = {name: value for name, value in part.options.given.items() if name in supported}
    notes: tuple[str, ...] = ()
    if unused := [name for name in part.options.given if name not in supported]:
        notes = (f"{', '.join(unused)} not applied to this {entry.kind}.",)
    merged = supported | own
    if not part.old:
        if _is_reversed(merged):
            raise InvalidRequestError(
                f"{part.param}: start_s is {merged['start_s']:g} and end_s is "
                f"{merged['end_s']:g}, since gateway.{entry.kind} gives the one that the part "
                "lacks. Set both on the part.",
                part.param,
            )
        return [(PartOptions.model_construct(**merged), notes)]

    unclipped = {name: value for name, value in merged.items() if name not in _SELECTORS}
    what = "the pages select" if entry.kind == "document" else "the clip selects"
    cause = f"{what} nothing of this earlier {entry.kind}, so"
    steps = [
        (merged, ()),
        (unclipped | own, (f"{cause} only the part's own options were applied.",)),
        (unclipped, (f"{cause} all of it was used.",)),
    ]
    if not own.keys() & _SELECTORS:
        del steps[1]
    return [
        (PartOptions.model_construct(**options), notes + why)
        for options, why in steps
        if not _is_reversed(options)
    ]


def _defaults_for(kind: ContentKind, defaults: GatewayOptions) -> Json:
    """Return every option that this kind of content has, with the request's value for it."""
    sections = {"video": defaults.video, "audio": defaults.audio, "document": defaults.document}
    return dict(sections[kind]) if kind in sections else {}


def _is_reversed(options: Json) -> bool:
    return (options.get("end_s") or math.inf) <= (options.get("start_s") or 0)


def _with_video_jobs(
    job: AnalysisJob,
    options: PartOptions,
    settings: VideoSettings,
    backends: Sequence[Capabilities],
    *,
    first: bool,
) -> AnalysisJob:
    """Add a video's sampling, within the operator's limits, once for each frame geometry."""
    notes = list(job.notes)
    fps, max_fps = options.fps or settings.fps, max(settings.max_fps, settings.fps)
    if fps > max_fps:
        notes.append(f"fps was lowered from {fps:g} to this gateway's limit of {max_fps:g}.")
    frames = options.max_frames or settings.max_frames
    if frames > settings.max_frames:
        notes.append(
            f"max_frames was lowered from {frames} to this gateway's limit of "
            f"{settings.max_frames}."
        )
    # A client that sends its own frames has chosen them. One that asks for a full scan wants its
    # frames chosen by what changes, which is pruning.
    own_frames = bool(job.media.part.stored.frame_bytes)
    prune_by_default = (settings.prune or options.scan == "full") and not own_frames
    requested = SamplingSpec(
        family=backends[0].family,
        fps=max(MIN_FPS, min(fps, max_fps)),
        max_frames=min(frames, settings.max_frames),
        start_s=job.clip.start_s,
        end_s=job.clip.end_s,
        exact=settings.sampling == "exact",
        skip_deblocking=settings.skip_deblocking,
        fps_asked=options.fps is not None,
        prune=prune_by_default if options.prune is None else options.prune,
        scan="sparse" if own_frames else options.scan or settings.scan,
    )
    if options.scan in ("auto", "full") and (why := _why_sparse(job, requested, backends, first)):
        notes.append(f"scan: {options.scan} was not applied, because {why}.")
    by_geometry: dict[Hashable, list[Capabilities]] = {}
    for backend in backends:
        by_geometry.setdefault(backend.family.frame_geometry, []).append(backend)
    return replace(
        job,
        videos=tuple(
            _video_job(requested, settings, each, first, job.dense_mp4)
            for each in by_geometry.values()
        ),
        soundtrack=settings.soundtrack if options.soundtrack is None else options.soundtrack,
        notes=tuple(notes),
    )


def _why_sparse(
    job: AnalysisJob, requested: SamplingSpec, backends: Sequence[Capabilities], first: bool
) -> str:
    """Return why this video can get no dense scan, or "" if it can."""
    if job.media.part.stored.frame_bytes:
        return "a JPEG sequence has only the frames that were sent"
    if not requested.prune:
        return "a dense scan drops still frames, and prune is false"
    if job.dense_mp4 or not all(each.needs_mp4(first=first) for each in backends):
        return ""
    if any(backend.request_media_kwargs for backend in backends):
        return "a request's second video goes as an MP4, which needs scan: full"
    if all(backend.server != "vllm" for backend in backends):
        return "this server takes the video as an MP4, which needs scan: full"
    return "without vLLM's --trust-request-mm-kwargs the video is an MP4, which needs scan: full"


def _video_job(
    requested: SamplingSpec,
    settings: VideoSettings,
    backends: Sequence[Capabilities],
    first: bool,
    dense_mp4: bool,
) -> VideoJob:
    """Narrow the requested sampling to the most that any of these backends can use."""
    as_mp4 = [backend.needs_mp4(first=first) for backend in backends]
    pairs = list(zip(backends, as_mp4, strict=True))
    frames = int(min(requested.max_frames, max(frame_cap(*pair) for pair in pairs)))
    prune = requested.prune and (dense_mp4 or not all(as_mp4))
    sampling = replace(
        requested,
        family=backends[0].family,
        backend_fps=max((mp4 and backend.server_fps) or math.inf for backend, mp4 in pairs),
        max_frames=(settings.max_scan_frames or settings.max_frames) if prune else frames,
        # An MP4 can carry only even times, so uneven samples would be labelled wrongly.
        exact=requested.exact or all(as_mp4),
        prune=prune,
        scan=requested.scan if prune else "sparse",
    )
    return VideoJob(sampling, frames)
