"""A vLLM server behind the backend interface."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from gateway.backends.base import Discovery, Model, RawReply, Status, TraceHeaders
from gateway.backends.http import PROBE_S, Connection
from gateway.backends.media_parts import media_parts
from gateway.backends.routes import count_with_tokenize, list_models
from gateway.backends.vllm import discovery, refusals
from gateway.backends.vllm.discovery import Prober
from gateway.backends.vllm.media_ids import MediaIds
from gateway.backends.vllm.metrics import read_status
from gateway.backends.vllm.raw_text import RawTextRewriter, Vocabulary, may_rebuild
from gateway.config import versions
from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import BackendError, BackendInternalError
from gateway.core.plain import PlainDelta, PlainDeltaReader, RawBatch, chunks_of
from gateway.core.request import Json, Task
from gateway.planning.capabilities import Capabilities

_MAX_HELD = 2048  # chunks; a stream opens with one for each choice


class VllmBackend:
    """One vLLM server, with its connection pool and the token texts cached for its models."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection.with_errors(refusals.error_from)
        self._has_metrics = True
        self._vocabularies: dict[str, Vocabulary] = {}
        self._media_ids = MediaIds()
        self.version: versions.Version | None = None  # with none, it may only resemble vLLM

    async def models(self) -> list[Model]:
        # /v1/models keeps answering after the engine has died. A proxy may not offer /health.
        if (status := await self._connection.status_of(f"{self._connection.root}/health")) >= 500:
            raise BackendError(f"The backend's /health answers {status}.")
        return await list_models(self._connection)

    async def status(self) -> Status:
        page = None
        if self._has_metrics:
            with suppress(BackendError):
                page = await self._connection.metrics(PROBE_S)
                self._has_metrics = page is not None
        return read_status(page) if page else Status()

    def prober(self, model: str, timeout_s: float) -> Prober:
        return Prober(self._connection, model, timeout_s)

    async def discover(self, model: Model, configured: PartialCapabilities) -> Discovery:
        self._has_metrics = True
        self._vocabularies.clear()  # it may have come back with another model
        vocabulary = self._vocabulary(model.id)
        found = await discovery.discover(self._connection, vocabulary, model, configured)
        self.version = versions.parse_version(found.version or "")
        return found

    def notes_on(self, payload: Json, task: Task) -> list[str]:
        return []

    def chat(
        self, payload: Json, headers: TraceHeaders, *, raw: bool, task: Task = "chat"
    ) -> RawReply:
        if task == "completion":
            return self._connection.chat(payload, None, headers, "completions")
        if any(media_parts(payload)):
            return self._media_chat(payload, headers, raw)
        return self._chat(payload, headers, raw)

    async def count_text(self, payload: Json) -> int | None:
        if payload.get("truncate_prompt_tokens") is not None:
            return None  # the prompt that runs is another
        return await count_with_tokenize(self._connection, payload)

    def _chat(
        self, payload: Json, headers: TraceHeaders, raw: bool
    ) -> AsyncGenerator[RawBatch, None]:
        if raw and may_rebuild(payload):
            return self._raw_chat(payload, headers)
        return self._connection.chat_with_plain_deltas(payload, headers, PlainDeltaReader())

    async def _media_chat(
        self, payload: Json, headers: TraceHeaders, raw: bool
    ) -> AsyncGenerator[RawBatch, None]:
        """Yield the reply. If the engine fails before any output, try again with new media ids.

        The failure is a 500, or on 0.20 a stream that ends with no output and no error.
        """
        held: list[Json] = []  # or the client could get the opening chunks twice
        began = False
        try:
            async with aclosing(self._chat(self._media_ids.apply(payload), headers, raw)) as reply:
                async for batch in reply:
                    if began:
                        yield batch
                        continue
                    held += (chunks := chunks_of(batch))
                    if began := len(held) > _MAX_HELD or any(map(_has_output, chunks)):
                        yield held
        except BackendInternalError as error:
            if began or refusals.stated_capabilities(error):
                raise
        if not began:
            self._media_ids.renew(payload)
            async with aclosing(self._chat(self._media_ids.apply(payload), headers, raw)) as reply:
                async for batch in reply:
                    yield batch

    async def _raw_chat(
        self, payload: Json, headers: TraceHeaders
    ) -> AsyncGenerator[RawBatch, None]:
        """Yield the reply with its text rebuilt from token ids, bypassing the server's parsers."""
        text = RawTextRewriter(self._vocabulary(payload["model"]), payload)
        with_ids = payload | {"return_token_ids": True}
        plain = PlainDeltaReader(text.rewrite_plain)
        reply = self._connection.chat_with_plain_deltas(with_ids, headers, plain)
        async with aclosing(reply) as batches:
            async for batch in batches:
                if not isinstance(batch, PlainDelta):
                    await text.rewrite(batch)
                yield batch

    def _vocabulary(self, model: str) -> Vocabulary:
        if model not in self._vocabularies:
            self._vocabularies[model] = Vocabulary(self._connection, model)
        return self._vocabularies[model]

    def capabilities_from_error(
        self, error: BackendError, assumed: Capabilities
    ) -> PartialCapabilities | None:
        return refusals.capabilities_from_error(error, assumed)

    def says_too_long(self, error: BackendError) -> bool:
        return refusals.is_too_long(error)

    async def close(self) -> None:
        await self._connection.close()


def _has_output(chunk: Json) -> bool:
    """Return False for the chunks around a stream's output, which have only the role or usage."""
    match chunk.get("choices"):
        case []:
            return False
        case [{"delta": {"role": _, **rest}, **choice}]:
            return any((*rest.values(), choice.get("finish_reason"), choice.get("token_ids")))
    return True
