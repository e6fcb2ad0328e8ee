"""Decide which videos of a request are searched, and with how many calls. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.config.media import MediaSettings
from gateway.core.events import Segment
from gateway.core.request import Request
from gateway.engine.interface import PreparedRequest
from gateway.flows.question import Question, may_be_question
from gateway.flows.search.prompts import Observation, window_request
from gateway.flows.search.sizes import (
    clip_of,
    frame_rate,
    frames_that_fit,
    longest_window_s,
)
from gateway.flows.search.spans import TimeSpan
from gateway.flows.search.transcript import fit_transcript
from gateway.flows.transcription import readiest
from gateway.media.types import AnalysedMedia, ImageInfo, VideoInfo
from gateway.planning.analysis import MIN_FPS
from gateway.planning.capabilities import Capabilities
from gateway.planning.room import media_cost, room_for
from gateway.routing.upstream import distinct_capabilities

FEWEST_OBSERVATION_TOKENS, MOST_OBSERVATION_TOKENS = 32, 256
FOCUS_CAPTION_TOKENS = 640  # at most, for the line that lists the times of an MP4's 32 frames


@dataclass(frozen=True)
class Target:
    """One video to search, and the limits of its search."""

    item: AnalysedMedia
    clip: TimeSpan
    fps: float
    companions: Sequence[AnalysedMedia]  # the question's images and recordings, for every call
    window_lengths_s: Sequence[float]  # the longest that each kind of backend takes, in order
    max_windows: int = 0
    observation_tokens: int = MOST_OBSERVATION_TOKENS

    @property
    def param(self) -> str:
        return self.item.part.param


@dataclass(frozen=True)
class Findings:
    """What the search of one video gives the answer."""

    segments: Sequence[Segment] = ()
    observations: Sequence[Observation] = ()
    notes: Sequence[str] = ()


def videos_of(prepared: PreparedRequest) -> list[AnalysedMedia]:
    return [item for item in prepared.items if isinstance(item.info, VideoInfo)]


def ready_backends(prepared: PreparedRequest) -> list[Capabilities]:
    return distinct_capabilities(readiest(prepared.eligible, prepared.eligible))


def find_targets(
    prepared: PreparedRequest, question: Question, settings: MediaSettings
) -> tuple[list[Target], list[str]]:
    """Return the long videos of the latest message that has any video, with notes on the rest."""
    request, backends = prepared.request, ready_backends(prepared)
    videos = videos_of(prepared)
    companions, unseen = _companions(prepared, question, backends)
    targets, notes = [], []
    for item in videos:
        why = "it is not in the latest message that has a video"
        if item.part.message == videos[-1].part.message:
            target = make_target(item, request, question, companions, backends, settings)
            why = "it fits one prompt at the asked frame rate"
            if target.clip.length_s > target.window_lengths_s[-1]:
                targets.append(target)
                continue
        notes.append(f"{item.part.param}: the video was not searched, since {why}.")

    # An answer with both tools and a format may take two calls.
    calls = settings.search.max_calls - 1 - bool(request.tools and request.structured)
    while 2 * len(targets) > calls:
        notes.append(
            f"{targets.pop().param}: the video was not searched, since that would take over "
            f"{settings.search.max_calls} model calls (media.search.max_calls)."
        )
    if not targets:
        return [], notes
    notes += [f"{item.part.param}: the search did not see it, only the answer." for item in unseen]
    if question.shortened:
        notes.append("The search saw only the start and end of the question. The answer saw all.")
    windows = calls // len(targets) - 1
    # All observations together take at most a quarter of the answer's room.
    share = max(room_for(request, (), backend) for backend in backends) // (4 * calls)
    tokens = min(max(share, FEWEST_OBSERVATION_TOKENS), MOST_OBSERVATION_TOKENS)
    return [replace(t, max_windows=windows, observation_tokens=tokens) for t in targets], notes


def _companions(
    prepared: PreparedRequest, question: Question, backends: Sequence[Capabilities]
) -> tuple[list[AnalysedMedia], list[AnalysedMedia]]:
    """Divide the question's other media into what every call can hold, and the rest.

    It may be the picture of someone to look for, or the question itself, spoken.
    """
    taken: list[AnalysedMedia] = []
    rest: list[AnalysedMedia] = []
    for item in prepared.items:
        if item.part.message not in question.turn or isinstance(item.info, VideoInfo):
            continue
        spoken = may_be_question(item, backends)
        small = (spoken or isinstance(item.info, ImageInfo)) and all(
            3 * media_cost([*taken, item], b) <= room_for(prepared.request, (), b) for b in backends
        )
        (taken if small else rest).append(item)
    return taken, rest


def make_target(
    item: AnalysedMedia,
    request: Request,
    question: Question,
    companions: Sequence[AnalysedMedia],
    backends: Sequence[Capabilities],
    settings: MediaSettings,
) -> Target:
    """Measure a video's windows against what is known of the backends now."""
    own, defaults, limits = item.part.options, request.options.video, settings.video
    clip = clip_of(item, request)
    asked_fps = min(own.fps or defaults.fps or limits.fps, max(limits.max_fps, limits.fps))
    fps = frame_rate(item, clip, max(MIN_FPS, asked_fps))
    frames = min(own.max_frames or defaults.max_frames or limits.max_frames, limits.max_frames)
    call = window_request(request, [item.part], question, clip, MOST_OBSERVATION_TOKENS)
    lengths = {
        min(
            settings.search.window_s,
            longest_window_s(item, backend, room_for(call, companions, backend), fps, frames),
        )
        for backend in backends
    }
    return Target(item, clip, fps, companions, sorted(lengths))


def overview_of(
    item: AnalysedMedia,
    segments: Sequence[Segment],
    rooms: Sequence[tuple[Capabilities, int]],
    most_frames: int,
    question: Question,
    windows: Sequence[TimeSpan] = (),
    origin_s: float = 0,
) -> tuple[AnalysedMedia, int]:
    """Return a video as few frames and a transcript, and how many of the segments that holds.

    It fits the largest of the backends' `rooms`, of which the transcript may take half.
    """
    most_tokens = max(room for _, room in rooms) // 2
    transcript, kept = fit_transcript(segments, most_tokens, question.text, windows, origin_s)
    used = (transcript.tokens if transcript else 0) + FOCUS_CAPTION_TOKENS * bool(item.focus)
    frames = max(frames_that_fit(item, b, room - used, most_frames) for b, room in rooms)
    overview = replace(
        item,
        sound=None,
        transcript=transcript,
        max_frames=min(frames, item.max_frames or frames),
        by_geometry={key: (info, min(frames, n)) for key, (info, n) in item.by_geometry.items()},
    )
    return overview, kept
