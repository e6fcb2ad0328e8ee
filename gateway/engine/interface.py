"""What callers of the engine and of flows use: the generator protocol, and its helpers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol

from gateway.core.context import RequestContext
from gateway.core.events import Chunk, ChunkStream
from gateway.core.request import Content, Message, Request
from gateway.engine.preview import Preview
from gateway.families.tokens import estimate_message_tokens
from gateway.media.types import AnalysedMedia, ProbedMedia
from gateway.routing.upstream import Upstream


@dataclass(frozen=True)
class PreparedRequest:
    """A request whose model is resolved, and whose media is stored and analysed."""

    request: Request
    pool: Sequence[Upstream]  # every backend of its model
    eligible: Sequence[Upstream]  # those whose item limits allow it
    probed: Sequence[ProbedMedia] = ()  # every media part
    items: Sequence[AnalysedMedia] = ()  # those that some backend would be sent
    inner: bool = False  # a flow's own call, whose media is not sent again and saves no tokens
    siblings: Counter[Upstream] | None = None  # shared by calls that are to be spread out

    @property
    def streams_to_client(self) -> bool:
        return self.request.stream and not self.inner


class Generator(Protocol):
    """The engine, and every flow that is built on it."""

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        """Do all that needs no model, for a caller that wants to see the result."""

    def generate(self, request: Request | PreparedRequest, context: RequestContext) -> ChunkStream:
        """Yield the reply. Closing the stream stops every model call."""


class ChatGenerator(Generator, Protocol):
    """A generator of chat replies, which can also say what it would do."""

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what `generate` would do now. No model runs."""


def user_request(*parts: Content, model: str | None = None) -> Request:
    """Return a request of one user message, for work that the gateway itself asks for."""
    messages = [Message("user", parts, listed=True)]
    return Request(messages, estimate_message_tokens(messages), model)


async def collect(stream: ChunkStream) -> list[Chunk]:
    async with aclosing(stream):
        return [chunk async for chunks in stream for chunk in chunks]
