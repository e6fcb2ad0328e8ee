"""Decide which times of each video a question points to, and what to decode for them. No I/O.

A time is read against a video's length, so this follows the first analysis. Each time gets a small
clip of its own. The overview does not depend on the question, and so stays cached.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import NamedTuple

from gateway.core.options import Clip
from gateway.core.request import Request, Text
from gateway.media.types import (
    NEAR_MS,
    AnalysedMedia,
    AnalysisJob,
    Focus,
    SamplingSpec,
    VideoInfo,
    VideoJob,
)
from gateway.planning.focus_frames import (
    MIN_FRAMES,
    STEP_MS,
    frames_across,
    frames_wanted,
    is_covered,
)
from gateway.planning.times import NamedTime, times_in

MAX_TIMES = 8  # in one video
MAX_CLIPS = 16  # decoded for one request
MAX_QUESTIONS = 8  # the latest user turns that are read
MAX_TEXT = 250_000  # characters of those turns
_MOMENT_FRAMES = 24  # enough for every step within NEAR_MS
_OTHER_VIDEO = re.compile(
    r"\b(?:earlier|previous|first|other|both|each|every|all|two|old)(?: of)?(?: the)? "
    r"(?:video|clip|recording|file)",
    re.IGNORECASE,
)


class UserTurn(NamedTuple):
    """A user's turn, which may be several messages."""

    first: int  # its first and last messages
    last: int
    text: str


class Reading(NamedTuple):
    """What one question says about time."""

    first: int
    last: int
    times: list[NamedTime]
    names_other_videos: bool


def questions_of(request: Request) -> list[UserTurn]:
    """Return the latest user turns, newest first, without the text of files."""
    messages, left = request.messages, MAX_TEXT
    runs = groupby(reversed(range(len(messages))), lambda at: messages[at].role == "user")
    questions = []
    for turn in islice((sorted(run) for is_user, run in runs if is_user), MAX_QUESTIONS):
        parts = (part for at in turn for part in messages[at].parts)
        text = "\n".join(p.text for p in parts if isinstance(p, Text) and not p.quoted)
        if len(text) > left:  # a question stands before or after what is pasted with it
            text = f"{text[: left // 2]}\n{text[len(text) - left // 2 :]}"
        left = max(0, left - len(text))
        questions.append(UserTurn(turn[0], turn[-1], text))
    return questions


def read_questions(questions: Sequence[UserTurn], longest_s: float) -> list[Reading]:
    """Find each question's times. A worker runs this when the text is long."""
    return [
        Reading(first, last, times_in(text, longest_s), bool(_OTHER_VIDEO.search(text)))
        for first, last, text in questions
    ]


def with_focus(
    items: Sequence[AnalysedMedia], jobs: Sequence[AnalysisJob], readings: Sequence[Reading]
) -> list[AnalysedMedia]:
    """Return the items, each video with the times that the conversation last named in it.

    A follow-up that names none, such as "what colour is it?", keeps those of the question before.
    """
    videos = [item for item in items if isinstance(item.info, VideoInfo)]
    clips = {video.part.param: _job_for(video, jobs).clip for video in videos}
    for reading in readings:
        found = {v.part.param: _focus_in(v, clips[v.part.param], reading.times) for v in videos}
        brought = {v.part.param for v in videos if reading.first <= v.part.message <= reading.last}
        if any(found[param] for param in brought) and not reading.names_other_videos:
            # Earlier videos then keep their bytes, and so their place in the server's caches.
            found = {param: found[param] for param in brought}
        if any(found.values()):
            return [_focused(item, found.get(item.part.param, [])) for item in items]
        if brought:  # earlier questions were about something else
            break
    return list(items)


def _job_for(item: AnalysedMedia, jobs: Sequence[AnalysisJob]) -> AnalysisJob:
    """Return the job that gave this item, which may have been a fallback."""
    job = next(job for job in jobs if job.media.part.param == item.part.param)
    while job.fallback and job.clip.start_s != item.start_s:
        job = job.fallback
    return job


def _bounds_ms(info: VideoInfo, clip: Clip) -> tuple[int, int]:
    end_ms = min(info.duration_ms, math.inf if clip.end_s is None else clip.end_s * 1000)
    return round(clip.start_s * 1000), round(end_ms)


def _focus_in(item: AnalysedMedia, clip: Clip, times: Sequence[NamedTime]) -> list[Focus]:
    """Return the times that lie in this video's clip. A range of all of it points nowhere."""
    assert isinstance(item.info, VideoInfo)
    first_ms, last_ms = _bounds_ms(item.info, clip)
    origins_ms = {"file": 0, "start": first_ms, "middle": (first_ms + last_ms) / 2, "end": last_ms}
    found = []
    for time in times:
        start_ms, end_ms = (origins_ms[time.origin] + s * 1000 for s in (time.start_s, time.end_s))
        if start_ms == end_ms:  # a player may round the length up to a second
            inside = first_ms <= start_ms <= math.ceil(last_ms / 1000) * 1000
        else:
            whole = start_ms < first_ms + 1000 and end_ms > last_ms - 1000
            inside = start_ms < last_ms and end_ms > first_ms and not whole
        if inside and end_ms + NEAR_MS > item.info.times_ms[0]:
            found.append(
                Focus(*(round(min(max(ms, first_ms), last_ms)) for ms in (start_ms, end_ms)))
            )
    return list(dict.fromkeys(found))


def _focused(item: AnalysedMedia, focus: list[Focus]) -> AnalysedMedia:
    if len(focus) > MAX_TIMES:
        half = MAX_TIMES // 2
        focus = focus[:half] + focus[-half:]
        note = (
            f"the question names more than {MAX_TIMES} times, so only its first {half} and its "
            f"last {half} got extra frames."
        )
        item = replace(item, notes=(*item.notes, note))
    return replace(item, focus=tuple(focus)) if focus else item


def focus_jobs(items: Sequence[AnalysedMedia], jobs: Sequence[AnalysisJob]) -> list[AnalysisJob]:
    """Return a job for each time that has too few stored samples, the newest video's first."""
    needed = (job for item in reversed(items) if item.focus for job in _clip_jobs(item, jobs))
    return list(islice(needed, MAX_CLIPS))


def _clip_jobs(item: AnalysedMedia, jobs: Sequence[AnalysisJob]) -> Iterator[AnalysisJob]:
    job = _job_for(item, jobs)
    for focus in item.focus:
        videos = []
        for video in job.videos:
            info, cap = item.by_geometry[video.sampling.family.frame_geometry]
            wanted = frames_across(focus, frames_wanted(focus, item.focus, info, cap), info)
            if not is_covered(focus, info.times_ms, wanted):
                sampling = _sampling(focus, wanted, _bounds_ms(info, job.clip), video.sampling)
                videos.append(VideoJob(sampling, sampling.max_frames))
        if videos:
            clip = Clip(start_s=videos[0].sampling.start_s, end_s=videos[0].sampling.end_s)
            yield AnalysisJob(job.media, clip, videos=tuple(videos), clock=job.clock)


def _sampling(
    focus: Focus, wanted: int, bounds_ms: tuple[int, int], overview: SamplingSpec
) -> SamplingSpec:
    """Return what to decode: frames across a range, or every step near a moment, and on it."""
    step_ms, (start_ms, end_ms) = STEP_MS, focus
    if focus.is_brief:
        start_ms = max(bounds_ms[0], focus.middle_ms - NEAR_MS)
        end_ms = max(start_ms + 1, min(bounds_ms[1], focus.middle_ms + NEAR_MS + STEP_MS // 2 + 50))
        step_ms = max(1, min(STEP_MS, (end_ms - start_ms) // (MIN_FRAMES + 2)))
        start_ms += (focus.middle_ms - start_ms) % step_ms
        wanted = _MOMENT_FRAMES
    return SamplingSpec(
        overview.family,
        fps=1000 / step_ms,
        max_frames=wanted,
        start_s=start_ms / 1000,
        end_s=end_ms / 1000,
        # Across a long range, exact frames would cost the decoding of all of it.
        exact=overview.exact or end_ms - start_ms <= wanted * STEP_MS,
        repeat=focus.is_brief,  # in a time-lapse, so that a frame has the very time in question
    )


def with_clips(
    items: Sequence[AnalysedMedia], clips: Sequence[AnalysedMedia]
) -> list[AnalysedMedia]:
    """Return the items, each with the frames that were decoded for its times."""
    return [_with_clips(item, clips) if item.focus else item for item in items]


def _with_clips(item: AnalysedMedia, clips: Sequence[AnalysedMedia]) -> AnalysedMedia:
    own = [clip.by_geometry for clip in clips if clip.part.param == item.part.param]
    by_geometry = {
        geometry: tuple(clip[geometry][0] for clip in own if geometry in clip)
        for geometry in item.by_geometry
    }
    return replace(item, focus_clips=by_geometry)
