"""Write the requests of a search, and put what it found into the client's. No I/O.

All text here is quoted, so a /think in it is no switch and a time in it sets no focus. The prompts
are short and plain, since small models must follow them too.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.core.request import Media, Request, Text, ThinkingOptions
from gateway.engine.interface import PreparedRequest, user_request
from gateway.families.template import ANY_SWITCH, texts_of
from gateway.families.tokens import estimate_prompt_tokens
from gateway.flows.search.spans import MAX_SPANS, TimeSpan, read_time, seconds, spans_format
from gateway.planning.captions import clock_time

LOCATE_TOKENS = 400
QUESTION_CHARS, EARLIER_CHARS, EARLIER_MESSAGES = 4000, 500, 4
_INHERITED = ("cache_salt", "priority", "user")  # they say whose a call is, and shape no reply
_SWITCH = re.compile(rf"(?<!\S){ANY_SWITCH}(?!\S)")
# A clock time, or a number of seconds with its unit or before the end of its range.
_UNIT = r" ?(?:s|secs?|seconds?)\b"
_NUMBER = r"\d{1,3}(?:\.\d{1,3})?"
_MOMENT = re.compile(
    rf"(?<![\w:.])(?<!for )(?:((?:00?:)?\d\d?:\d\d(?:\.\d+)?)(?!\w|:\d)|({_NUMBER})"
    rf"(?:{_UNIT}|(?= ?(?:-|\u2013|to|and) ?{_NUMBER}{_UNIT})))"
)


@dataclass(frozen=True)
class SearchQuestion:
    """What the calls of a search are told of the client's conversation."""

    turn: range  # the positions of the latest user message, and of those just before it
    text: str
    background: str  # from the system prompt and the turns before
    shortened: bool

    @property
    def message(self) -> int:
        return self.turn[-1]

    @property
    def prompt(self) -> str:
        return f"{self.background}Question: {self.text}\n"


class Observation(NamedTuple):
    """What the model said of one window."""

    window: TimeSpan
    text: str


def question_of(prepared: PreparedRequest) -> SearchQuestion:
    """Return the latest user message's text, with enough before it to make sense of a follow-up."""
    messages = prepared.request.messages
    last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    system = [message for message in messages[:1] if message.role == "system"]
    turns = [m for m in messages[:last] if m.role in ("user", "assistant") and any(texts_of(m))]
    earlier = [
        f"({message.role}) {_shortened(' '.join(texts_of(message)), EARLIER_CHARS)}\n"
        for message in system + turns[-EARLIER_MESSAGES:]
    ]
    text = "\n".join(texts_of(messages[last]))
    first = max((at + 1 for at in range(last) if messages[at].role != "user"), default=0)
    turn = range(first, last + 1)
    spoken = any(each.kind == "audio" and each.part.message in turn for each in prepared.probed)
    unwritten = "(It is spoken, in the recording.)" if spoken else "What happens in the video?"
    return SearchQuestion(
        turn,
        _shortened(text, QUESTION_CHARS) or unwritten,
        "".join(["Earlier in the conversation:\n", *earlier]) if earlier else "",
        shortened=len(text) > QUESTION_CHARS,
    )


def _shortened(text: str, most: int) -> str:
    """Return the text without its middle, if it is too long, and without a thinking switch."""
    if len(text) > most:
        text = f"{text[: most // 2]} ... {text[-most // 2 :]}"
    return _SWITCH.sub("", text).strip()


def locate_request(
    client: Request, media: Sequence[Media], question: SearchQuestion, clip: TimeSpan
) -> Request:
    """Return the request for spans. `clip` is on the clock that the model will see."""
    text = (
        f"These frames are an overview of a video that runs from {clip}.\n{question.prompt}"
        "Do not answer yet. Which parts of the video should be watched closely to answer the "
        f"question? List up to {MAX_SPANS} short spans, the likeliest first, in seconds, as JSON: "
        '{"spans": [{"start_s": ..., "end_s": ...}]}'
    )
    request = _inner_request(client, media, text, LOCATE_TOKENS)
    extra = request.extra | {"response_format": spans_format(clip)}
    return replace(request, structured=True, extra=extra)


def window_request(
    client: Request,
    media: Sequence[Media],
    question: SearchQuestion,
    window: TimeSpan,
    max_tokens: int,
) -> Request:
    text = (
        f"This is one part of a longer video, from {_both_ways(window)}.\n{question.prompt}"
        "Briefly describe what this part shows that helps to answer the question, with the times "
        "of the frames. If nothing does, say so."
    )
    return _inner_request(client, media, text, max_tokens)


def _inner_request(client: Request, media: Sequence[Media], text: str, max_tokens: int) -> Request:
    """Return a request with none of the client's tools, formats, limits or sampling."""
    inherited = {key: client.extra[key] for key in _INHERITED if key in client.extra}
    return replace(
        user_request(*media, Text(text, quoted=True), model=client.model),
        max_tokens=max_tokens,
        thinking=ThinkingOptions(switch=False),
        clock=client.clock,
        extra=inherited | {"temperature": 0},
    )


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
