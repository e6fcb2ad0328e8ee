"""The board of one machine's workers when there is no Redis. Their supervisor keeps it."""

import asyncio
import time
from collections import deque

from gateway.cluster.board import MAX_NEWS, PAGE, Word
from gateway.cluster.channel import Channel

ANSWER_S = 2
LEASE_S = 15  # for a worker that hangs


class Hub:
    def __init__(self) -> None:
        self._posts: dict[Channel, tuple[bytes, float]] = {}
        self._news: deque[tuple[Channel, float, bytes]] = deque(maxlen=MAX_NEWS)
        self._written = 0

    async def serve(self, worker: Channel) -> None:
        """Until the worker has gone, and its post with it."""
        read = 0
        while message := await worker.receive():
            (post, news), now = message, time.monotonic()
            self._posts[worker] = post, now + LEASE_S
            if news:
                self._news.append((worker, now, news))
                self._written += 1
            unread = min(self._written - read, len(self._news))
            page = [self._news[at] for at in range(-unread, 0)[:PAGE]]
            read = self._written - unread + len(page)
            posts = [
                p for by, (p, until) in self._posts.items() if by is not worker and now < until
            ]
            worker.send(
                Word(posts, [(now - at, text) for by, at, text in page if by is not worker])
            )
        self._posts.pop(worker, None)


class HubBoard:
    def __init__(self, supervisor: Channel) -> None:
        self._supervisor = supervisor
        self._answer: asyncio.Task[Word | None] | None = None

    async def swap(self, post: bytes, news: bytes) -> Word | None:
        if self._answer and not self._answer.done():
            return None  # the supervisor has stalled
        self._supervisor.send((post, news))
        self._answer = asyncio.create_task(self._supervisor.receive())
        await asyncio.wait([self._answer], timeout=ANSWER_S)
        return self._answer.result() if self._answer.done() else None
