"""A model of one vLLM server: continuous batching, chunked prefill and two caches.

It shares no code with the router's forecast, and has effects that the forecast does not know.
"""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from itertools import count

from benchmarks.routing.caches import BLOCK_TOKENS, BlockCache, EncoderCache, Prompt

ENCODER_COST = 0.5  # of a video token's prefill time; the language model takes the rest
SLOWDOWN_TOKENS = 150_000  # prefill takes twice as long this far into a prompt
FULL_BATCH = 64  # where throughput reaches `peak_tps` less one sequence's share


@dataclass(frozen=True)
class Hardware:
    """A server's true speeds and sizes, which the router does not see."""

    profile: str
    context: int
    prefill_tps: float
    decode_tps: float
    peak_tps: float
    max_sequences: int
    cache_tokens: int
    batched_tokens: int = 8192

    def step_s(self, sequences: int) -> float:
        """Return the seconds that one decode step takes for a batch of `sequences`.

        Small batches cost more for each sequence, as they activate more of a model's experts.
        """
        other_sequences = FULL_BATCH * (max(0, sequences - 1) / FULL_BATCH) ** 0.85
        return 1 / self.decode_tps + other_sequences / self.peak_tps


@dataclass(eq=False)
class SimulatedRequest:
    """One request on a simulated server."""

    prompt: Prompt
    reply_tokens: int
    hit_tokens: int | None = None  # known once its prefill has begun
    prefilled: int = 0
    encoded: bool = False


class SimulatedServer:
    """A discrete-event model of one server: `submit`, then `advance` to each `next_event`."""

    def __init__(self, hardware: Hardware, *, caching: bool) -> None:
        self.hardware = hardware
        self._waiting: deque[SimulatedRequest] = deque()
        self._running: list[tuple[float, int, SimulatedRequest]] = []  # a heap, by last step
        self._order = count()
        self._steps = self._at = 0.0
        self._chunk: tuple[float, int] | None = None  # when it ends, and its tokens
        self._blocks = BlockCache(hardware.cache_tokens) if caching else None
        self._encoder = EncoderCache(max(hardware.context, hardware.batched_tokens))

    def submit(self, request: SimulatedRequest, now: float) -> None:
        self._decode_until(now)
        self._waiting.append(request)
        self._begin_chunk()

    def next_event(self) -> float:
        """Return when the current prefill chunk ends, or else the next reply."""
        if self._chunk:
            return self._chunk[0]
        if not self._running:
            return math.inf
        steps = max(0, self._running[0][0] - self._steps)
        return self._at + steps * self.hardware.step_s(len(self._running))

    def advance(self, now: float) -> tuple[SimulatedRequest | None, list[SimulatedRequest]]:
        """Move to the next event. Return any request that got its first token, and those ended."""
        self._decode_until(now)
        first = None
        if self._chunk:
            request = self._waiting[0]
            request.prefilled += self._chunk[1]
            self._chunk, self._steps = None, self._steps + 1
            if self._blocks:
                self._blocks.store(request.prompt, request.prefilled)
            if request.prefilled == request.prompt.tokens:
                first = self._waiting.popleft()
                end = self._steps + request.reply_tokens - 1
                heapq.heappush(self._running, (end, next(self._order), request))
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
        request = self._waiting[0]
        prompt = request.prompt
        if request.hit_tokens is None:
            request.prefilled = request.hit_tokens = self._blocks.hit(prompt) if self._blocks else 0
        start, end = request.prefilled, self._chunk_end(request)
        video = max(0, min(end, prompt.video_tokens) - start)
        work = (end - start - video * ENCODER_COST) * (1 + start / SLOWDOWN_TOKENS)
        if video and not request.encoded:  # the encoder takes a video whole
            request.encoded = True
            if not self._encoder.use(prompt.conversation, prompt.video_tokens):
                work += prompt.video_tokens * ENCODER_COST
        seconds = work / hardware.prefill_tps + hardware.step_s(len(self._running))
        self._chunk = self._at + seconds, end - start

    def _chunk_end(self, request: SimulatedRequest) -> int:
        """Return where the next chunk ends. To save Mamba state, that must be a block's end."""
        tokens = request.prompt.tokens
        end = min(tokens, request.prefilled + self.hardware.batched_tokens)
        if self._blocks and request.prefilled < tokens - tokens % BLOCK_TOKENS:
            return end - end % BLOCK_TOKENS
        return end
