"""Seeded conversations, as the requests and media facts that the gateway would hold for them."""

import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

from gateway.chat.decode import decode_chat
from gateway.chat.request import Stored
from gateway.fit.facts import Headers, Item, Probed, VideoFacts
from gateway.fleet.attempts import Attempts
from gateway.fleet.member import Member
from gateway.models.base import Size

SHORT_VIDEOS, LONG_VIDEOS = 0.29, 0.01  # shares of conversations; the rest are text
THINKING, STREAMED = 0.5, 0.7
PAUSE_S = 10


@dataclass(frozen=True)
class Turn:
    question_tokens: int
    thought_tokens: int
    answer_tokens: int
    pause_s: float  # before the next turn

    @property
    def reply_tokens(self) -> int:
        return self.thought_tokens + self.answer_tokens


@dataclass(frozen=True)
class Conversation:
    number: int
    video_s: int
    streamed: bool
    turns: tuple[Turn, ...]

    def attempts(self, turn: int, pool: list[Member]) -> Attempts:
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
        thinking = bool(self.turns[0].thought_tokens)
        body = {"messages": messages[:-1], "enable_thinking": thinking, "stream": self.streamed}
        request = decode_chat(json.dumps(body).encode(), 2**24)
        probed, items = [], []
        for part in request.media:
            part.source = file = Stored(Path(), f"video {self.number}")
            times = tuple(range(0, self.video_s * 1000, 500))
            facts = VideoFacts(file, ((0, 0),) * len(times), times, 500, Size(672, 384), len(times))
            probed.append(Probed(part, Headers("video")))
            items.append(Item(part, facts))
        return Attempts(request, probed, items, pool)


def conversation(number: int, rng: random.Random) -> Conversation:
    def tokens(median: int, most: int) -> int:
        return min(most, math.ceil(rng.lognormvariate(math.log(median), 0.7)))

    kind, thinking = rng.random(), rng.random() < THINKING
    video_s = 0
    if kind < SHORT_VIDEOS + LONG_VIDEOS:
        video_s = rng.randint(60, 120) if kind < LONG_VIDEOS else rng.randint(5, 30)
    turns = tuple(
        Turn(
            question_tokens=tokens(80, 500) if at or video_s else tokens(1500, 8000),
            thought_tokens=tokens(500, 4000) if thinking else 0,
            answer_tokens=tokens(200, 800),
            pause_s=rng.expovariate(1 / PAUSE_S),
        )
        for at in range(rng.randint(1, 5))
    )
    return Conversation(number, video_s, rng.random() < STREAMED, turns)
