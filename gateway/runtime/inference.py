"""Run one request of any wire format, from its decoded body to its reply's bytes. No HTTP."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import (
    ContextError,
    GatewayError,
    MediaLimitError,
    UnavailableError,
    drop_traceback,
    is_disk_full,
)
from gateway.core.events import ChunkSink
from gateway.core.media import StoredFile
from gateway.core.request import Request
from gateway.engine.interface import Generator, PreparedRequest
from gateway.formats.base import Decoded, Encoder, WireFormat
from gateway.formats.in_worker import decode_in_worker
from gateway.formats.spooled import base64_bytes, decode_spooled
from gateway.planning.capabilities import Capabilities
from gateway.planning.plan import make_plan
from gateway.runtime.services import Services
from gateway.storage.files import FileStore
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
Body = bytes | Path  # JSON, which is in a workspace's file if it is over INLINE_BYTES
Write = Callable[[bytes], Awaitable[None]]


async def decode_body(
    wire: WireFormat[Decoded],
    body: Body,
    services: Services,
    workspace: Workspace,
    *,
    must_fit: bool = True,
    files: Mapping[str, StoredFile] | None = None,
) -> Decoded:
    """Decode a JSON body, in a worker if it is large.

    With `must_fit`, a prompt that can fit no backend may be refused undecoded. `files` are those
    of the `Spooler` that wrote the body.
    """
    limit = services.settings.server.max_text_bytes
    if isinstance(body, bytes):
        return wire.decode(body, limit)
    args = body, limit, wire.decode, _longest_context(services) if must_fit else 0, files
    size = body.stat().st_size + sum(map(base64_bytes, (files or {}).values()))
    return await decode_in_worker(services.media, workspace, size, decode_spooled, *args)


def _longest_context(services: Services) -> int:
    """Return the longest context of any backend, or 0 if some backend's is not known."""
    upstreams = services.fleet.upstreams
    if not all(
        u.models and u.capabilities.max_model_len and not u.needs_loading for u in upstreams
    ):
        return 0
    return max((u.capabilities.max_model_len or 0 for u in upstreams), default=0)


@dataclass
class Inference:
    """Starting is a step of its own, so that a caller can see the request before the reply."""

    request: Request
    encoder: Encoder
    generator: Generator
    context: RequestContext
    _has_output: bool = False

    @classmethod
    async def start(
        cls,
        wire: WireFormat[Decoded],
        decoded: Decoded,
        services: Services,
        context: RequestContext,
    ) -> Self:
        """Join the request to the uploads and responses that it names, and choose its flow."""
        request, encoder = await wire.start(decoded, services, context)
        request = await FileStore(services.store, context).attach(request)
        flow: Generator = services.transcriber if request.transcription else services.chat
        return cls(request, encoder, flow, context)

    async def run(self, write: Write, sink: ChunkSink | None = None) -> bytes:
        """Write a stream's events as they come. Return its last events, or the reply's body.

        `sink` encodes and writes with no wait. The reply may use it after the first write.
        """
        context = self.context
        prepared = await self.generator.prepare(self.request, context)
        assumed = _media_capabilities(prepared)
        try:
            await self._reply(prepared, write, sink)
        except (MediaLimitError, ContextError) as error:
            # A refusal has shown a lower limit, under which a flow may read or transcribe instead.
            # Not after a model call, or the bounds on those would double.
            if self._has_output or context.usage or assumed == _media_capabilities(prepared):
                raise
            drop_traceback(error)
            await self._reply(prepared, write, sink)
        # Before the client hears of the end, since it may continue from this reply at once.
        await self.encoder.save(prepared.request.media, context)
        return self.encoder.finish(context.metadata)

    async def _reply(self, prepared: PreparedRequest, write: Write, sink: ChunkSink | None) -> None:
        feed = self.encoder.feed
        async with aclosing(self.generator.generate(prepared, self.context)) as reply:
            offered = None
            while True:
                try:
                    chunks = await reply.asend(offered)
                except StopAsyncIteration:
                    break
                self._has_output = True
                if events := feed(chunks):
                    await write(events)
                    offered = sink


def _media_capabilities(prepared: PreparedRequest) -> list[Capabilities]:
    """Return what is now known of the request's backends, or nothing if it has no media."""
    return [upstream.capabilities for upstream in prepared.pool] if prepared.items else []


def explain_failure(error: Exception, context: RequestContext) -> GatewayError:
    """Return the error to show the client. An unexpected one goes to the log."""
    if isinstance(error := context.workspace.explain(error), GatewayError):
        return drop_traceback(error)
    log.error("Request %s failed", context.id, exc_info=error)
    if is_disk_full(error):
        return UnavailableError("The gateway's disk is full (server.spool_dir). Try again later.")
    return GatewayError(f"The gateway failed. Its log has the cause, under {context.id}.")


async def count_tokens(request: Request, services: Services, context: RequestContext) -> int:
    """Return the tokens of the prompt that would answer this chat request. No model runs.

    A prompt that fits no backend is counted too, since clients count in order to find that out.
    """
    prepared = await services.chat.prepare(request, context)
    try:
        preview = await services.chat.plan(prepared, context)
        request, upstream = preview.request, preview.upstream
        plan, notes = preview.plan, preview.notes
    except ContextError as error:
        request, upstream = prepared.request, prepared.eligible[0]
        unlimited = replace(
            upstream.capabilities, max_model_len=None, trusted_context=None, max_decoded_bytes=0
        )
        plan = make_plan(request, prepared.probed, prepared.items, unlimited)
        notes = [*plan.notes, f"The request itself would be refused. {error.message}"]
    count = await services.engine.count(request, plan, upstream, context)
    if count is None:
        notes = [*notes, "The count is an estimate: the backend did not count the text."]
    elif plan.media and not plan.backend.exact_tokens:
        notes = [*notes, "The count is an estimate: this backend's tokens for media are not known."]
    context.call = ResponseMetadata(upstream.name, plan.media_tokens, notes)
    return plan.prompt_tokens if count is None else count
