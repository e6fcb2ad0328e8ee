"""Encode a plan, for POST /v1/gateway/plan and for a stream that reports its progress."""

from gateway.core.media import SAMPLE_RATE
from gateway.core.request import Json
from gateway.engine.preview import Preview
from gateway.media.types import AudioSpec, ImageSpec, TextSpec, VideoSpec
from gateway.planning.parts import PlannedPart
from gateway.planning.plan import Plan
from gateway.planning.savings import tokens_before
from gateway.routing.policy import Candidate

MAX_FILMSTRIPS = 8


def plan_body(preview: Preview) -> Json:
    """Return what the chosen backend would get, which is all that `inspect` prints."""
    plan = preview.plan
    return {
        "backend": plan.backend.name,
        "media_tokens": plan.media_tokens,
        "tokens_exact": plan.backend.exact_tokens,
        "media": [_describe(planned) for planned in plan.media],
        "text": [_describe(planned) for planned in plan.parts if planned.kind == "text"],
        "notes": preview.notes,
        "losses": plan.losses,
    }


def preview_body(preview: Preview, queued: int) -> Json:
    plan = preview.plan
    return plan_body(preview) | {
        "tokens_before": tokens_before(preview.items, plan),
        "candidates": [
            _candidate(candidate) | {"why": why} for candidate, why in preview.candidates
        ],
        "refused": [{"backend": name, "why": why} for name, why in preview.refusals.items()],
        "queued": queued,
    }


def filmstrip_videos(plan: Plan) -> dict[str, VideoSpec]:
    """Return the videos that get a filmstrip, by the path of each one's part."""
    videos = [(p.part.param, p.spec) for p in plan.parts if isinstance(p.spec, VideoSpec)]
    return dict(videos[-MAX_FILMSTRIPS:])


def _candidate(candidate: Candidate) -> Json:
    return {
        "backend": candidate.upstream.name,
        "state": candidate.upstream.state,
        "in_flight": candidate.upstream.load.requests,
        "loss": round(candidate.plan.loss, 3),
        "prompt_tokens": candidate.plan.prompt_tokens,
        "warm_tokens": candidate.warm_tokens,
        "expected_s": round(candidate.finish_s, 3),
    }


def _describe(planned: PlannedPart) -> Json:
    common = {"part": planned.part.param, "kind": planned.kind, "tokens": planned.tokens}
    match form := planned.spec:
        case ImageSpec():
            return common | form.size._asdict() | ({"page": form.page} if form.page else {})
        case AudioSpec():
            return common | {"offset_s": form.first / SAMPLE_RATE, "duration_s": form.duration_s}
        case TextSpec():
            return common | {"pages": form.pages}
        case VideoSpec():
            return common | _describe_video(planned, form)


def _describe_video(planned: PlannedPart, video: VideoSpec) -> Json:
    described: Json = {
        **video.size._asdict(),
        "form": "jpeg_sequence" if video.frames.period_ms is None else "mp4",
        "offered_frames": video.info.offered,
        "scanned_frames": video.info.scanned,
        "scan_interval_s": video.info.interval_ms / 1000,
        "timestamps_s": [time_ms / 1000 for time_ms in video.frames.times_ms],
    }
    if video.info.duration_ms:
        described["source_duration_s"] = video.info.duration_ms / 1000
    if planned.clock_offset_ms:
        described["clock_offset_s"] = planned.clock_offset_ms / 1000
    if planned.caption:
        described["caption"] = planned.caption.strip()
    times_ms = video.source_times_ms
    if video.frames.period_ms is not None:
        described["source_times_s"] = [time_ms / 1000 for time_ms in times_ms]
    if planned.focus:
        described["focus"] = [
            {
                "start_s": each.start_ms / 1000,
                "end_s": each.end_ms / 1000,
                "frames": len(each.among(times_ms)),
            }
            for each in planned.focus
        ]
    return described
