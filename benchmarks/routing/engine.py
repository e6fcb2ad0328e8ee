"""A model of one vLLM server: continuous batching, chunked prefill and a prefix cache.

It shares no code with the router's forecast, and has effects that the forecast does not know.
"""

import heapq
import math
from collections import OrderedDict, deque
from dataclasses import dataclass
from itertools import count

CHUNK_TOKENS = 8192
SLOWDOWN_TOKENS = 150_000  # prefill takes twice as long this far into a prompt
FULL_BATCH = 64  # where throughput reaches `peak_tps` less one sequence's share


@dataclass(frozen=True)
class Hardware:
    profile: str
    context: int
    prefill_tps: float
    decode_tps: float
    peak_tps: float
    max_sequences: int
    cache_tokens: int

    def step_s(self, sequences: int) -> float:
        """Small batches cost more for each sequence, as they wake more of a model's experts."""
        crowd = FULL_BATCH * (max(0, sequences - 1) / FULL_BATCH) ** 0.85
        return 1 / self.decode_tps + crowd / self.peak_tps


@dataclass(eq=False)
class Run:
    conversation: int
    prompt_tokens: int
    reply_tokens: int
    read: int = 0


class Engine:
    def __init__(self, hardware: Hardware, *, caching: bool) -> None:
        self.hardware = hardware
        self._caching = caching
        self._waiting: deque[Run] = deque()
        self._running: list[tuple[float, int, Run]] = []  # by the step at which each ends
        self._order = count()
        self._steps = self._at = 0.0
        self._chunk: tuple[float, int] | None = None  # when it ends, and its tokens
        self._cache: OrderedDict[int, int] = OrderedDict()
        self._held = 0

    def submit(self, run: Run, now: float) -> None:
        self._decode_until(now)
        self._waiting.append(run)
        self._begin_chunk()

    def next_event(self) -> float:
        if self._chunk:
            return self._chunk[0]
        if not self._running:
            return math.inf
        steps = max(0, self._running[0][0] - self._steps)
        return self._at + steps * self.hardware.step_s(len(self._running))

    def advance(self, now: float) -> tuple[Run | None, list[Run]]:
        """Move to the next event. Returns a run that got its first token, and those that ended."""
        self._decode_until(now)
        first = None
        if self._chunk:
            run = self._waiting[0]
            run.read += self._chunk[1]
            self._chunk, self._steps = None, self._steps + 1
            if run.read == run.prompt_tokens:
                first = self._waiting.popleft()
                self._keep(run)
                end = self._steps + run.reply_tokens - 1
                heapq.heappush(self._running, (end, next(self._order), run))
        ended = []
        while self._running and self._running[0][0] <= self._steps + 1e-6:
            ended.append(heapq.heappop(self._running)[2])
        self._begin_chunk()
        return first, ended

    def _decode_until(self, now: float) -> None:
        if self._running and not self._chunk:
            self._steps += (now - self._at) / self.hardware.step_s(len(self._running))
        self._at = now

    def _begin_chunk(self) -> None:
        hardware = self.hardware
        if self._chunk or not self._waiting or len(self._running) >= hardware.max_sequences:
            return
        run = self._waiting[0]
        if not run.read:
            run.read = min(self._cache.get(run.conversation, 0), run.prompt_tokens - 1)
        tokens = min(CHUNK_TOKENS, run.prompt_tokens - run.read)
        seconds = tokens / hardware.prefill_tps * (1 + run.read / SLOWDOWN_TOKENS)
        self._chunk = self._at + seconds + hardware.step_s(len(self._running)), tokens

    def _keep(self, run: Run) -> None:
        if self._caching:
            self._held += run.prompt_tokens - self._cache.pop(run.conversation, 0)
            self._cache[run.conversation] = run.prompt_tokens
            while self._held > self.hardware.cache_tokens:
                self._held -= self._cache.popitem(last=False)[1]
