"""Read the spans that a model names, and choose the windows that will examine them. No I/O.

Whatever the model wrote, the windows lie inside the clip, do not overlap, are no longer than asked
and are no more than allowed.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.core.request import Json
from gateway.media.types import VideoInfo

MAX_SPANS = 8  # in the schema. More are read, since not every backend enforces one
MAX_REPLY_CHARS = 64_000
MARGIN_S, SHORTEST_S = 2, 10  # an overview's frames are far apart, so its times are rough
_OBJECT = re.compile(r"\{[^{}]{1,1000}\}")
_TIME = re.compile(
    r"\s*(?:(?:(\d{1,3}):)?(\d{1,4}):)?(\d{1,8}(?:\.\d+)?)\s*(?:s|secs?|seconds?)?\s*"
)


class TimeSpan(NamedTuple):
    """A stretch of a video, in seconds of the file."""

    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    def overlaps(self, other: "TimeSpan") -> bool:
        return self.start_s < other.end_s and other.start_s < self.end_s

    def __str__(self) -> str:
        return f"{seconds(self.start_s)} to {seconds(self.end_s)} s"


@dataclass(frozen=True)
class NamedSpans:
    """What could be read of a model's reply."""

    spans: list[TimeSpan]  # inside the clip, in the model's order
    unusable: int  # entries with no time in the clip
    corrected: int  # spans that ran backwards, or out of the clip


def seconds(time_s: float) -> str:
    """Write a time to a tenth of a second, and never with an exponent."""
    return f"{time_s:.1f}".removesuffix(".0")


def spans_format(clip: TimeSpan) -> Json:
    """Return the `response_format` that asks for spans of this clip."""
    time = {"type": "number", "minimum": math.floor(clip.start_s), "maximum": math.ceil(clip.end_s)}
    spans = {"type": "array", "items": _object(start_s=time, end_s=time), "maxItems": MAX_SPANS}
    schema = {"name": "spans", "strict": True, "schema": _object(spans=spans)}
    return {"type": "json_schema", "json_schema": schema}


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def read_spans(reply: str, clip: TimeSpan, origin_s: float = 0) -> NamedSpans:
    """Read each whole entry of a reply, which may be fenced, in prose or cut off.

    `origin_s` is the time in the file that the model knew as 0.
    """
    spans, unusable, corrected = [], 0, 0
    for match in _OBJECT.finditer(reply, 0, MAX_REPLY_CHARS):
        try:
            entry = json.loads(match[0], parse_int=float)
        except (ValueError, RecursionError):
            entry = {}
        if entry.get("spans") == []:
            continue
        start_s, end_s = (read_time(entry.get(key)) for key in ("start_s", "end_s"))
        if start_s is None or end_s is None:
            unusable += 1
            continue
        # A time that is past the end on the model's clock can only be the file's own.
        shift_s = origin_s if origin_s + min(start_s, end_s) <= clip.end_s else 0
        named = TimeSpan(start_s + shift_s, end_s + shift_s)
        span = TimeSpan(max(min(named), clip.start_s), min(max(named), clip.end_s))
        if span.length_s < 0:
            unusable += 1
        else:
            spans.append(span)
            corrected += math.dist(span, named) > 1
    return NamedSpans(spans, unusable, corrected)


def read_time(value: object) -> float | None:
    """Return the seconds in a number, or in text such as "2467 s" or "41:07"."""
    if isinstance(value, str) and (match := _TIME.fullmatch(value)):
        hours, minutes, rest = (float(each or 0) for each in match.groups())
        return 3600 * hours + 60 * minutes + rest
    return value if isinstance(value, float) and math.isfinite(value) else None


def with_pointed(
    named: Sequence[TimeSpan], pointed: Sequence[TimeSpan], most_s: float
) -> list[TimeSpan]:
    """Put the times in the question before the model's spans.

    A range of over `most_s`, which is all that the windows can cover, gives way to a shorter one in
    it from the other source: "the first half hour" to the model's span, or the whole video to
    "41:00 to 43:00".
    """

    def is_vague(span: TimeSpan, others: Iterable[TimeSpan]) -> bool:
        shorter = (other for other in others if other.length_s < span.length_s)
        return span.length_s > most_s and any(map(span.overlaps, shorter))

    ranges = [span for span in pointed if span.length_s]
    return [
        *(span for span in pointed if not is_vague(span, named)),
        *(span for span in named if not is_vague(span, ranges)),
    ]


def padded(span: TimeSpan, clip: TimeSpan) -> TimeSpan:
    """Return the span with a margin, and at least `SHORTEST_S` long if the clip is."""
    margin_s = max(MARGIN_S, (SHORTEST_S - span.length_s) / 2)
    start_s = max(clip.start_s, min(span.start_s - margin_s, clip.end_s - SHORTEST_S))
    end_s = min(clip.end_s, max(span.end_s + margin_s, clip.start_s + SHORTEST_S))
    return TimeSpan(start_s, end_s)


def merged(spans: Sequence[TimeSpan]) -> list[TimeSpan]:
    """Join the spans that touch. Each result has the place of the first that went into it."""
    joined: list[tuple[int, TimeSpan]] = []
    for place, span in sorted(enumerate(spans), key=lambda pair: pair[1]):
        if joined and span.start_s <= joined[-1][1].end_s:
            earlier, last = joined.pop()
            place, span = min(place, earlier), TimeSpan(last.start_s, max(last.end_s, span.end_s))
        joined.append((place, span))
    return [span for _, span in sorted(joined)]


def change_times_s(video: VideoInfo) -> list[float]:
    """Return when a video changes, the most important first. Its two ends are no changes."""
    ends = {0, len(video.times_ms) - 1}
    return [video.times_ms[group[-1]] / 1000 for group in video.groups if ends.isdisjoint(group)]


def windows_needed(span: TimeSpan, longest_s: float) -> int:
    return max(1, math.ceil(span.length_s / longest_s - 1e-9))


def choose_windows(
    spans: Sequence[TimeSpan], longest_s: float, most: int, hints_s: Sequence[float] = ()
) -> list[TimeSpan]:
    """Cut separate spans into windows, and return at most `most` of them, in time order.

    The spans take turns, the first first. One that cannot have all its windows gets those that
    hold the earliest entries of `hints_s`, and then evenly spaced ones.
    """
    needed = [windows_needed(span, longest_s) for span in spans[:most]]
    given, left = [0] * len(needed), min(most, sum(needed))
    while left:
        for at, count in enumerate(needed):
            if left and given[at] < count:
                given[at], left = given[at] + 1, left - 1
    return sorted(
        window
        for span, count, allowed in zip(spans, needed, given, strict=False)
        for window in _windows_of(span, count, allowed, hints_s)
    )


def _windows_of(
    span: TimeSpan, count: int, allowed: int, hints_s: Iterable[float]
) -> list[TimeSpan]:
    """Return `allowed` of the `count` equal windows that make up a span."""
    step_s = span.length_s / count
    inside = (time for time in hints_s if span.start_s <= time < span.end_s)
    hinted = [min(count - 1, int((time - span.start_s) / step_s)) for time in inside]
    chosen = list(dict.fromkeys(hinted))[:allowed]
    for share in (allowed - len(chosen), allowed):  # again, if some of them were hinted too
        chosen += [(2 * n + 1) * count // (2 * share) for n in range(share)]
    return [
        TimeSpan(*(round(span.start_s + edge * step_s, 3) for edge in (at, at + 1)))
        for at in list(dict.fromkeys(chosen))[:allowed]
    ]
