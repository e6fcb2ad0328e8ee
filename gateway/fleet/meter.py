"""Write down what one job used of its backend, however it ends."""

import time
from types import TracebackType
from typing import Self

from gateway.chat.request import Json
from gateway.errors import GatewayError
from gateway.fit.savings import frame_fates, tokens_saved
from gateway.fleet.reading import Reader
from gateway.fleet.router import Job
from gateway.reply.events import Finish, Update, events_in
from gateway.telemetry.record import CANCELLED, Attempt, Record

_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "presence_penalty", "seed", "stream")


class Meter:
    def __init__(self, record: Record, job: Job, payload: Json, reader: Reader) -> None:
        self._record = record
        self._job = job
        self._reader = reader
        self._streamed = job.attempts.request.stream
        self._chunks = 0
        entry = job.member.entry
        provider = entry.litellm_model or "vllm" if entry else "transformers"
        given = ((key, payload.get(key)) for key in _SETTINGS)
        self.attempt = Attempt(
            backend=job.member.name,
            provider=provider.partition("/")[0],
            operation="text_completion" if job.attempts.request.task == "completion" else "chat",
            model=payload["model"],
            settings={k: v for k, v in given if isinstance(v, int | float) and abs(v) < 2**63},
        )

    def __enter__(self) -> Self:
        self._record.attempts.append(self.attempt)
        return self

    def passed(self, updates: list[Update], chunks: int) -> list[Update]:
        """`chunks` is how many the backend sent, before any were merged."""
        self._chunks += chunks
        if self._streamed and not self.attempt.first_output and any(events_in(updates)):
            self.attempt.first_output = time.monotonic()
            self._record.first_token_s = self.attempt.first_output - self._record.began
        return updates

    def ended(self, last: Update) -> Update:
        finishes = (
            event for event in events_in(self.passed([last], 1)) if isinstance(event, Finish)
        )
        self.attempt.reasons = tuple(finish.reason for finish in finishes)
        return last

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        attempt = self.attempt
        attempt.ended = time.monotonic()
        if isinstance(error, Exception):
            attempt.error = error.code if isinstance(error, GatewayError) else GatewayError.code
            if not attempt.first_output:
                return  # the client got nothing, so it owes nothing
        elif error:
            attempt.error = CANCELLED
        self._record.repairs |= self._reader.repairs
        self._count()

    def _count(self) -> None:
        """A reply that broke off has no usage, so the plan and a token a chunk stand in."""
        plan, attempt, tokens = self._job.plan, self.attempt, self.attempt.tokens
        left = max(0, self._reader.read) or plan.prompt_tokens
        for piece in plan.media:
            share = min(piece.tokens, left)  # for other families than Omni, ours is an estimate
            tokens[piece.kind] = tokens.get(piece.kind, 0) + share
            left -= share
        tokens.update(text=left, output=max(0, self._reader.used) or self._chunks)
        if plan.pieces:
            attempt.tokens_saved = tokens_saved(self._job.attempts.items, plan)
            attempt.frames = frame_fates(plan)
