"""Write the requests of a search, and put what it found into the client's. No I/O.

All text here is quoted, so a /think in it is no switch and a time in it sets no focus. The prompts
are short and plain, since small models must follow them too.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.core.request import Media, Request, Text
from gateway.families.tokens import estimate_prompt_tokens
from gateway.flows.question import Question, inner_request
from gateway.flows.search.spans import MAX_SPANS, TimeSpan, read_time, seconds, spans_format
from gateway.planning.captions import clock_time

LOCATE_TOKENS = 400
DEFAULT_QUESTION = "What happens in the video?"
# A clock time, or a number of seconds with its unit or before the end of its range.
_UNIT = r" ?(?:s|secs?|seconds?)\b"
_NUMBER = r"\d{1,3}(?:\.\d{1,3})?"
_MOMENT = re.compile(
    rf"(?<![\w:.])(?<!for )(?:((?:00?:)?\d\d?:\d\d(?:\.\d+)?)(?!\w|:\d)|({_NUMBER})"
    rf"(?:{_UNIT}|(?= ?(?:-|\u2013|to|and) ?{_NUMBER}{_UNIT})))"
)


class Observation(NamedTuple):
    """What the model said of one window."""

    window: TimeSpan
    text: str


def locate_request(
    client: Request, media: Sequence[Media], question: Question, clip: TimeSpan
) -> Request:
    """Return the request for spans. `clip` is on the clock that the model will see."""
    text = (
        f"These frames are an overview of a video that runs from {clip}.\n{question.prompt}"
        "Do not answer yet. Which parts of the video should be watched closely to answer the "
        f"question? List up to {MAX_SPANS} short spans, the likeliest first, in seconds, as JSON: "
        '{"spans": [{"start_s": ..., "end_s": ...}]}'
    )
    request = inner_request(client, media, text, LOCATE_TOKENS)
    extra = request.extra | {"response_format": spans_format(clip)}
    return replace(request, structured=True, extra=extra)


def window_request(
    client: Request,
    media: Sequence[Media],
    question: Question,
    window: TimeSpan,
    max_tokens: int,
) -> Request:
    text = (
        f"This is one part of a longer video, from {_both_ways(window)}.\n{question.prompt}"
        "Briefly describe what this part shows that helps to answer the question, with the times "
        "of the frames. If nothing does, say so."
    )
    return inner_request(client, media, text, max_tokens)


def with_file_times(text: str, window: TimeSpan) -> str:
    """Add the file's time to each time in text about a window whose clock started at 0.

    Nothing is replaced, since a number may be a duration or something on the screen.
    """

    def annotated(match: re.Match[str]) -> str:
        time_s = read_time(match[1] or match[2])
        if time_s is None or time_s > window.length_s + 1:
            return match[0]
        return f"{match[0]} [= {seconds(window.start_s + time_s)} s in the video]"

    return _MOMENT.sub(annotated, text) if window.start_s else text


def findings_text(name: str, observations: Sequence[Observation], origin_s: float) -> str:
    """Return what the answering model reads. Its frames' clock may start at `origin_s`."""
    lines = [f"[Notes from watching parts of {name} closely, with their times in the video]"]
    lines += [f"From {_both_ways(window)}: {text}" for window, text in observations]
    if origin_s:
        lines.append(f"(If the frames are timed from 0, add {seconds(origin_s)} s to their times.)")
    return "\n".join([*lines, "[End of notes]\n"])


def with_findings(request: Request, text: str, at: int) -> Request:
    """Return the request with `text` in message `at`, before any question that ends it."""
    messages = list(request.messages)
    content = messages[at].content
    before = max((n + 1 for n, part in enumerate(content) if isinstance(part, Media)), default=0)
    content.insert(before, Text(text, quoted=True))
    messages[at] = messages[at].with_content(content)
    tokens = request.text_tokens + estimate_prompt_tokens(text.encode())
    return replace(request, messages=messages, text_tokens=tokens)


def _both_ways(span: TimeSpan) -> str:
    """Write a span in seconds, as frames are labelled, and as a player shows it."""
    start, end = (clock_time(1000 * int(time_s)) for time_s in span)
    return f"{span} ({start} to {end})"
