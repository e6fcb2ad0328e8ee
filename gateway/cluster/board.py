"""Where processes leave word for each other. Both kinds of word are opaque here.

A post is one process's present state. It replaces its last, and goes when the process does.
News is appended to a log of bounded length, which a new process reads from its start.
"""

import secrets
from typing import NamedTuple, Protocol

from gateway.cluster.link import Link

MAX_NEWS = 32_768
PAGE = 512
NEWS_S = 900

_SWAP = """
local me, lease_ms = ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('HSET', KEYS[1], me, string.format('%015d', now + lease_ms) .. ARGV[3])
redis.call('PEXPIRE', KEYS[1], lease_ms)
local all, posts = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
  if tonumber(string.sub(all[i + 1], 1, 15)) <= now then
    redis.call('HDEL', KEYS[1], all[i])
  elseif all[i] ~= me then
    posts[#posts + 1] = string.sub(all[i + 1], 16)
  end
end
if ARGV[4] ~= '' then
  redis.call('XADD', KEYS[2], 'MAXLEN', '~', ARGV[6], '*', me, ARGV[4])
  redis.call('EXPIRE', KEYS[2], ARGV[8])
end
return {now, posts, redis.call('XRANGE', KEYS[2], '(' .. ARGV[5], '+', 'COUNT', ARGV[7])}
"""


class Word(NamedTuple):
    """From the other processes."""

    posts: list[bytes]
    news: list[tuple[float, bytes]]  # each with its age in seconds


class Board(Protocol):
    async def swap(self, post: bytes, news: bytes) -> Word | None:
        """Of two that swap, at least one sees the other's post. None if the board is away."""


class RedisBoard:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._me = secrets.token_hex(8).encode()
        self._cursor = b"0-0"

    async def swap(self, post: bytes, news: bytes) -> Word | None:
        lease_ms = round(self._link.lease_s * 1000)
        args = self._me, lease_ms, post, news, self._cursor, MAX_NEWS, PAGE, NEWS_S
        if not (answer := await self._link.run(_SWAP, ("posts", "news"), args)):
            return None
        now_ms, posts, entries = answer
        word = Word(posts, [])
        for self._cursor, (author, text) in entries:
            if author != self._me:
                word.news.append(((now_ms - int(self._cursor.partition(b"-")[0])) / 1000, text))
        return word
