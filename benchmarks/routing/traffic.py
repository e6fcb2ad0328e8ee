"""Generate seeded conversations, as the prepared requests that the engine would route."""

import json
import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.routing.caches import Prompt
from gateway.core.media import Size, StoredFile
from gateway.engine.interface import PreparedRequest
from gateway.formats.chat.decode import decode_chat
from gateway.media.types import AnalysedMedia, ProbedMedia, ProbeResult, VideoInfo
from gateway.routing.upstream import Upstream

THINKING, STREAMED = 0.5, 0.7
PAUSE_S = 10
TURN_TOKENS = 12  # that the template puts around a question and its answer
SYSTEM_TEXTS = 8
WORDS_PER_TOKEN = 0.85, 1.3  # so the gateway's estimate of a text is from 15% under to 30% over


@dataclass(frozen=True)
class Workload:
    """The make-up of the traffic. A length is its median and its most, in tokens."""

    first_question: tuple[int, int]
    later_question: tuple[int, int]
    most_turns: int
    short_videos: float = 0  # this and the next two are shares of conversations
    long_videos: float = 0
    with_system_text: float = 0
    system_tokens: int = 0


CHAT = Workload((1500, 8000), (80, 500), 5, short_videos=0.29, long_videos=0.01)
DOCUMENTS = Workload((12_000, 60_000), (400, 4000), 8, with_system_text=0.5, system_tokens=6000)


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
    words_per_token: float
    system: int
    system_tokens: int  # 0 if it has no system text

    def prompt(self, turn: int, video_tokens: int) -> Prompt:
        """Return a turn's prompt as a server counts it. The template drops earlier reasoning."""
        questions = sum(each.question_tokens + TURN_TOKENS for each in self.turns[: turn + 1])
        answers = sum(each.answer_tokens for each in self.turns[:turn])
        tokens = video_tokens + self.system_tokens + questions + answers
        return Prompt(self.number, tokens, video_tokens, self.system, self.system_tokens)

    def prepared(self, turn: int, pool: list[Upstream]) -> PreparedRequest:
        """Return the request for a turn, with its history and its video's info."""
        messages: list[dict[str, object]] = []
        if self.system_tokens:
            system = f"{self.system} " + "abc " * self.system_tokens
            messages.append({"role": "system", "content": system})
        for at, earlier in enumerate(self.turns[: turn + 1]):
            question = f"{self.number} " + self._text(earlier.question_tokens)
            content: list[object] = [{"type": "text", "text": question}]
            if self.video_s and not at:
                content.insert(0, {"type": "video_url", "video_url": {"url": "data:,"}})
            messages += [
                {"role": "user", "content": content},
                {"role": "assistant", "content": self._text(earlier.answer_tokens)},
            ]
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

    def _text(self, tokens: int) -> str:
        return "abc " * round(tokens * self.words_per_token)


def conversation(
    number: int, rng: random.Random, workload: Workload = CHAT
) -> SimulatedConversation:
    """Draw a conversation with log-normal lengths."""

    def tokens(median: int, most: int) -> int:
        return min(most, math.ceil(rng.lognormvariate(math.log(median), 0.7)))

    kind, thinking = rng.random(), rng.random() < THINKING
    video_s = 0
    if kind < workload.short_videos + workload.long_videos:
        video_s = rng.randint(60, 120) if kind < workload.long_videos else rng.randint(5, 30)
    first = workload.later_question if video_s else workload.first_question
    turns = tuple(
        Turn(
            question_tokens=tokens(*(workload.later_question if at else first)),
            reasoning_tokens=tokens(500, 4000) if thinking else 0,
            answer_tokens=tokens(200, 800),
            pause_s=rng.expovariate(1 / PAUSE_S),
        )
        for at in range(rng.randint(1, workload.most_turns))
    )
    has_system = not video_s and rng.random() < workload.with_system_text
    return SimulatedConversation(
        number,
        video_s,
        streamed=rng.random() < STREAMED,
        turns=turns,
        words_per_token=rng.uniform(*WORDS_PER_TOKEN),
        system=rng.randrange(SYSTEM_TEXTS),
        system_tokens=workload.system_tokens * has_system,
    )
