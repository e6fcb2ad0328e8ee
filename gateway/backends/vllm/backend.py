"""A vLLM server behind the backend interface."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from gateway.backends.base import Discovery, Model, Status, Tracing
from gateway.backends.vllm import discovery, refusals
from gateway.backends.vllm.http import Connection
from gateway.backends.vllm.metrics import read_status
from gateway.backends.vllm.prober import PROBE_S, Prober
from gateway.backends.vllm.raw_text import RawText, may_rebuild
from gateway.backends.vllm.vocabulary import Vocabulary
from gateway.chat.request import Json, Task
from gateway.config.settings import BackendSettings, Timeouts
from gateway.config.traits import Traits
from gateway.errors import BackendError
from gateway.fit.capabilities import Capabilities

HEALTH_S = 10  # vLLM's front end can stall for seconds on another client's video


class VllmBackend:
    def __init__(self, settings: BackendSettings, timeouts: Timeouts) -> None:
        self._connection = Connection(settings, timeouts)
        self._has_metrics = True
        self._vocabularies: dict[str, Vocabulary] = {}

    async def models(self) -> list[Model]:
        connection = self._connection
        # /v1/models keeps answering after the engine has died. A proxy may not offer /health.
        async with connection.open(f"{connection.root}/health", None, HEALTH_S) as health:
            if health.status >= 500:
                raise BackendError(f"The backend's /health answers {health.status}.")
        listing = await connection.call(f"{connection.api}/models", None, HEALTH_S)
        try:
            models = [_model(entry) for entry in listing["data"]]
        except (LookupError, TypeError, AttributeError):
            models = []
        if not models:
            raise BackendError("The backend lists no models.")
        return models

    async def status(self) -> Status:
        page = None
        if self._has_metrics:
            with suppress(BackendError):
                page = await self._connection.metrics(PROBE_S)
                self._has_metrics = page is not None
        return read_status(page) if page else Status()

    def prober(self, model: str, limit_s: float) -> Prober:
        return Prober(self._connection, model, limit_s)

    async def reveal(self, model: Model, written: Traits) -> Discovery:
        self._has_metrics = True
        self._vocabularies.clear()  # it may have come back with another model
        return await discovery.reveal(self._connection, self._vocabulary(model.id), model, written)

    def chat(
        self, payload: Json, headers: Tracing, notes: list[str], *, raw: bool, task: Task = "chat"
    ) -> AsyncGenerator[list[Json], None]:
        if task == "completion":
            return self._connection.chat(payload, None, headers, "completions")
        if raw and may_rebuild(payload):
            return self._raw_chat(payload, headers)
        return self._connection.chat(payload, None, headers)

    async def _raw_chat(self, payload: Json, headers: Tracing) -> AsyncGenerator[list[Json], None]:
        text = RawText(self._vocabulary(payload["model"]), payload)
        with_ids = payload | {"return_token_ids": True}
        async with aclosing(self._connection.chat(with_ids, None, headers)) as batches:
            async for chunks in batches:
                await text.rewrite(chunks)
                yield chunks

    def _vocabulary(self, model: str) -> Vocabulary:
        if model not in self._vocabularies:
            self._vocabularies[model] = Vocabulary(self._connection, model)
        return self._vocabularies[model]

    def lesson(self, error: BackendError, believed: Capabilities) -> Traits | None:
        return refusals.lesson(error, believed)

    def says_too_long(self, error: BackendError) -> bool:
        return refusals.is_too_long(error)

    async def close(self) -> None:
        await self._connection.close()


def _model(entry: Json) -> Model:
    length = entry.get("max_model_len")
    known = isinstance(length, int) and length > 0
    return Model(str(entry["id"]), str(entry.get("root") or ""), length if known else None)
