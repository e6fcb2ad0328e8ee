"""Build the request for a search's answer: the client's own, with what was found. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.core.request import Request
from gateway.engine.interface import PreparedRequest
from gateway.flows.question import Question
from gateway.flows.search.prompts import findings_text, with_findings
from gateway.flows.search.targets import Findings, Target, overview_of, ready_backends, videos_of
from gateway.planning.room import room_for

Results = Sequence[tuple[Target, Findings]]


def answer_request(
    prepared: PreparedRequest, question: Question, results: Results, overview_frames: int
) -> tuple[PreparedRequest, list[str]]:
    """Return the request with an overview for each video that was searched, and notes on those."""
    request = _with_observations(prepared, question, results)
    items, notes = {item.part.param: item for item in prepared.items}, []
    searched = {target.param for target, _ in results}
    # Earlier turns' media gives way to the latest, unless nothing may be dropped.
    earliest = 0 if request.options.overflow == "reject" else prepared.items[-1].part.message
    others = [
        item
        for param, item in items.items()
        if param not in searched and (not item.part.old or item.part.message >= earliest)
    ]
    for target, findings in results:
        rooms = [
            (b, room_for(request, others, b) // len(results)) for b in ready_backends(prepared)
        ]
        windows, segments = [each.window for each in findings.observations], findings.segments
        items[target.param], kept = overview_of(
            target.item, segments, rooms, overview_frames, question, windows
        )
        if segments:
            share = f"{kept} of the {len(segments)} pieces of " * (kept < len(segments))
            notes.append(f"{target.param}: the answer had {share}a timed transcript, and no sound.")
    return replace(prepared, request=request, items=list(items.values())), notes


def _with_observations(prepared: PreparedRequest, question: Question, results: Results) -> Request:
    """Return the request with the observations beside the question, or a later video."""
    videos = [item.part.param for item in videos_of(prepared)]
    text, at = "", question.message
    for target, findings in results:
        number = videos.index(target.param) + 1
        as_mp4 = any(u.capabilities.needs_mp4(first=number == 1) for u in prepared.eligible)
        # An MP4 with a focus has a line of its own that gives each frame's time.
        times_listed = target.item.focus or target.item.lists_times
        origin_s = target.clip.start_s if as_mp4 and not times_listed else 0
        if findings.observations:
            name = f"video {number}" if videos[1:] else "the video"
            text += findings_text(name, findings.observations, origin_s)
            at = max(at, target.item.part.message)
    return with_findings(prepared.request, text, at) if text else prepared.request
