"""Carry the client's question into a flow's own calls. No I/O.

Their text is quoted, so a /think in it is no switch and a time in it sets no focus.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.core.request import Media, Request, Text, ThinkingOptions
from gateway.engine.interface import PreparedRequest, user_request
from gateway.families.template import ANY_SWITCH, texts_of
from gateway.media.types import AnalysedMedia, AudioInfo
from gateway.planning.capabilities import Capabilities

QUESTION_CHARS = 4000
EARLIER_MESSAGES, EARLIER_SHARE = 4, 1 / 8  # of the question's characters, for each of them
SPOKEN_QUESTION_S = 60  # a longer recording is material, and no question
_INHERITED = ("cache_salt", "priority", "user")  # they say whose a call is, and shape no reply
_SWITCH = re.compile(rf"(?<!\S){ANY_SWITCH}(?!\S)")


@dataclass(frozen=True)
class Question:
    """What a flow's calls are told of the client's conversation."""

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


def question_of(prepared: PreparedRequest, default: str, chars: int = QUESTION_CHARS) -> Question:
    """Return the latest user turn's text, with enough before it to make sense of a follow-up."""
    messages = prepared.request.messages
    last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    first = max((at + 1 for at in range(last) if messages[at].role != "user"), default=0)
    system = [message for message in messages[:1] if message.role == "system"]
    turns = [m for m in messages[:first] if m.role in ("user", "assistant") and any(texts_of(m))]
    earlier = [
        f"({message.role}) {_shortened(' '.join(texts_of(message)), int(EARLIER_SHARE * chars))}\n"
        for message in system + turns[-EARLIER_MESSAGES:]
    ]
    turn = range(first, last + 1)
    text = "\n".join(text for at in turn for text in texts_of(messages[at]))
    spoken = any(
        isinstance(item.info, AudioInfo) and item.part.message in turn and not item.transcript
        for item in prepared.items
    )
    return Question(
        turn,
        _shortened(text, chars) or ("(It is spoken, in the recording.)" if spoken else default),
        "".join(["Earlier in the conversation:\n", *earlier]) if earlier else "",
        shortened=len(text) > chars,
    )


def _shortened(text: str, most: int) -> str:
    """Return the text without its middle, if it is too long, and without a thinking switch."""
    if len(text) > most:
        text = f"{text[: most // 2]} ... {text[-most // 2 :]}"
    return _SWITCH.sub("", text).strip()


def may_be_question(item: AnalysedMedia, backends: Sequence[Capabilities]) -> bool:
    """Whether the item is a recording short enough to be the question, spoken."""
    return isinstance(item.info, AudioInfo) and all(
        item.info.duration_s <= min(SPOKEN_QUESTION_S, b.max_audio_s) for b in backends
    )


def inner_request(client: Request, media: Sequence[Media], text: str, max_tokens: int) -> Request:
    """Return a request with none of the client's tools, formats, limits or sampling."""
    inherited = {key: client.extra[key] for key in _INHERITED if key in client.extra}
    return replace(
        user_request(*media, Text(text, quoted=True), model=client.model),
        max_tokens=max_tokens,
        thinking=ThinkingOptions(switch=False),
        clock=client.clock,
        extra=inherited | {"temperature": 0},
    )


def in_one_message(items: Sequence[AnalysedMedia]) -> list[AnalysedMedia]:
    """Return the items as new parts of an inner request's only message."""
    return [replace(item, part=replace(item.part, message=0, old=False)) for item in items]
