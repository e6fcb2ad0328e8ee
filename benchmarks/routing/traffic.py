"""Generate seeded conversations, as the prepared requests that the engine would route."""

import json
import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.core.media import Size, StoredFile
from gateway.engine.interface import PreparedRequest
from gateway.formats.chat.decode import decode_chat
from gateway.media.types import AnalysedMedia, ProbedMedia, ProbeResult, VideoInfo
from gateway.routing.upstream import Upstream

SHORT_VIDEOS, LONG_VIDEOS = 0.29, 0.01  # shares of conversations; the rest are text
THINKING, STREAMED = 0.5, 0.7
PAUSE_S = 10


@dataclass(frozen=True)
class Turn:
    """The lengths of one question and its reply."""

    question_tokens: int
    reasoning_tokens: int
    answer_tokens: int
    pause_s: float  # before the next turn

    @property
    def reply_tokens(self) -> int:
        return self.reasoning_tokens + self.answer_tokens


@dataclass(frozen=True)
class SimulatedConversation:
    """One client's turns. If `video_s` is not 0, the first holds a video of that length."""

    number: int
    video_s: int
    streamed: bool
    turns: tuple[Turn, ...]

    def prepared(self, turn: int, pool: list[Upstream]) -> PreparedRequest:
        """Return the request for a turn, with its history and its video's info."""
        messages: list[dict[str, object]] = []
        for earlier in self.turns[: turn + 1]:
            question = f"{self.number} " + "abc " * earlier.question_tokens
            messages += [
                {"role": "user", "content": [{"type": "text", "text": question}]},
                {"role": "assistant", "content": "abc " * earlier.answer_tokens},
            ]
        if self.video_s:
            video = {"type": "video_url", "video_url": {"url": "data:,"}}
            messages[0] = {"role": "user", "content": [video, {"type": "text", "text": "What?"}]}
        thinking = bool(self.turns[0].reasoning_tokens)
        body = {"messages": messages[:-1], "enable_thinking": thinking, "stream": self.streamed}
        request = decode_chat(json.dumps(body).encode(), 2**24)
        probed, items = [], []
        for part in request.media:
            file = StoredFile(Path(), f"video {self.number}")
            part = replace(part, source=file)
            times = tuple(range(0, self.video_s * 1000, 500))
            info = VideoInfo(file, ((0, 0),) * len(times), times, 500, Size(672, 384), len(times))
            probed.append(ProbedMedia(part, ProbeResult("video")))
            items.append(AnalysedMedia(part, info))
        return PreparedRequest(request, pool, pool, probed, items)


def conversation(number: int, rng: random.Random) -> SimulatedConversation:
    """Draw a conversation with log-normal lengths."""

    def tokens(median: int, most: int) -> int:
        return min(most, math.ceil(rng.lognormvariate(math.log(median), 0.7)))

    kind, thinking = rng.random(), rng.random() < THINKING
    video_s = 0
    if kind < SHORT_VIDEOS + LONG_VIDEOS:
        video_s = rng.randint(60, 120) if kind < LONG_VIDEOS else rng.randint(5, 30)
    turns = tuple(
        Turn(
            question_tokens=tokens(80, 500) if at or video_s else tokens(1500, 8000),
            reasoning_tokens=tokens(500, 4000) if thinking else 0,
            answer_tokens=tokens(200, 800),
            pause_s=rng.expovariate(1 / PAUSE_S),
        )
        for at in range(rng.randint(1, 5))
    )
    return SimulatedConversation(number, video_s, rng.random() < STREAMED, turns)
