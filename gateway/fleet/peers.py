"""Route as one with other gateway processes: share work in flight, the queue and warm caches."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from gateway.cluster.board import PAGE, Board, Word
from gateway.fleet.attempts import Attempts
from gateway.fleet.dispatch import Dispatcher
from gateway.fleet.member import Member
from gateway.fleet.router import Job
from gateway.fleet.warmth import Marks

log = logging.getLogger(__name__)
IDLE_S, BUSY_S = 0.25, 0.04  # between swaps
MAX_WAITS = 64
MAX_MEDIA = 16  # of one request, which is enough to know it by


class Use(msgspec.Struct, array_like=True):
    """One process's use of one backend."""

    requests: int = 0
    sequences: int = 0
    waits_s: Sequence[float] = ()  # of those that have waited longest for it


_POST = msgspec.msgpack.Decoder(dict[str, Use])
_NEWS = msgspec.msgpack.Decoder(list[tuple[str, Marks]])


def ahead_of(own: Use, others: Sequence[Use]) -> int:
    """Places to leave free, or a busy process would hand each one on to its own queue for ever.

    Others' waits are a little out of date, so no two processes can both give way.
    """
    longest_s = max(own.waits_s, default=0)
    return sum(wait_s >= longest_s for use in others for wait_s in use.waits_s)


class Peers:
    def __init__(self, board: Board, dispatcher: Dispatcher) -> None:
        self._board = board
        self._dispatcher = dispatcher
        self._news: list[tuple[str, Marks]] = []
        self._wanted = asyncio.Event()
        self._next = asyncio.Event()  # set when the next swap to begin has ended
        self._task: asyncio.Task[None] | None = None
        self._members: dict[str, Member] = {}

    def follow(self, members: Sequence[Member]) -> None:
        loads = {member.load for member in members}
        for gone in (member for member in self._members.values() if member.load not in loads):
            # Requests may still wait for it, and no more word of it will come.
            gone.load.share(0, 0, 0, time.monotonic())
            self._dispatcher.offer(gone)
        self._members = {member.name: member for member in members}
        self._task = self._task or asyncio.create_task(self._run())

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def catch_up(self, attempts: Attempts) -> None:
        """Only where a choice can turn on what another process did a moment ago."""
        taken = any(m.load.elsewhere and not m.has_room for m in attempts.members)
        if taken or (attempts.had_choice and (attempts.probed or attempts.fingerprint.turns)):
            await self._swapped()

    async def confirm(self, job: Job) -> bool:
        """False if another process took the backend's last place at the same moment."""
        member = job.member
        if job.marks:
            text, media = job.marks
            self._news.append((member.name, (text, media[:MAX_MEDIA])))
            self._wanted.set()
        if member.beliefs.traits.max_in_flight is None:
            return True
        await self._swapped()
        return member.load.requests + member.load.elsewhere <= member.max_in_flight

    def released(self, job: Job) -> None:
        if job.member.beliefs.traits.max_in_flight:
            self._wanted.set()

    async def _swapped(self) -> None:
        self._wanted.set()
        await self._next.wait()

    async def _run(self) -> None:
        while True:
            self._wanted.clear()
            done, self._next = self._next, asyncio.Event()
            try:
                await self._swap()
            except Exception:  # requests wait for this task
                log.exception("Word from the other gateway processes could not be used")
            done.set()
            busy = self._dispatcher.queued or any(m.load.requests for m in self._members.values())
            with suppress(TimeoutError):
                async with asyncio.timeout(BUSY_S if busy else IDLE_S):
                    await self._wanted.wait()

    async def _swap(self) -> None:
        news, self._news = self._news, []
        encode = msgspec.msgpack.encode
        word = await self._board.swap(encode(self._uses()), encode(news) if news else b"")
        word, now, own = word or Word([], []), time.monotonic(), self._uses()
        posts = [_POST.decode(post) for post in word.posts]
        if len(word.news) == PAGE:  # a new process has much to read
            self._wanted.set()
        for age_s, text in word.news:
            for name, marks in _NEWS.decode(text):
                if member := self._members.get(name):
                    self._dispatcher.router.warmth.remember(marks, member.caches, now - age_s)
        for name, member in self._members.items():
            others = [post[name] for post in posts if name in post]
            requests = sum(use.requests for use in others)
            sequences = sum(use.sequences for use in others)
            member.load.share(requests, sequences, ahead_of(own.get(name, Use()), others), now)
            self._dispatcher.offer(member)

    def _uses(self) -> dict[str, Use]:
        waits = self._dispatcher.longest_waits(MAX_WAITS, time.monotonic())
        return {
            name: Use(member.load.requests, member.load.sequences, waits.get(name, ()))
            for name, member in self._members.items()
            if member.load.requests or name in waits
        }
