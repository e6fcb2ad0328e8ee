"""Ollama behind the backend interface."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from gateway.backends import errors
from gateway.backends.base import Discovery, Model, RawReply, Status, TraceHeaders, no_completions
from gateway.backends.choices import each_choice
from gateway.backends.defaults import NOT_VLLM, VIDEO_AS_IMAGES, limits_for
from gateway.backends.http import LOAD_TIMEOUT_S, Connection
from gateway.backends.media_parts import base64_of, media_parts, with_openai_media
from gateway.backends.ollama import refusals, request
from gateway.backends.ollama.models import (
    OLDEST,
    Entry,
    ModelEntries,
    ModelInfo,
    Shown,
    Version,
    describe,
)
from gateway.backends.ollama.reply import ChunkWriter
from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import BackendError, BackendRefusedError
from gateway.core.request import Json, Task
from gateway.families import FAMILIES, family_named_by
from gateway.planning.capabilities import Capabilities

_DEFAULT_TAG = ":latest"


def native_api(connection: Connection) -> str:
    """Return the base of Ollama's own API, whichever of its URLs was configured."""
    return connection.root.removesuffix("/api") + "/api"


class OllamaBackend:
    """One Ollama server, with all the chat models that it holds.

    A model's context is `num_ctx` if that is configured, or else its Modelfile's, or else a default
    of the server's that shows only while the model is loaded.
    """

    def __init__(self, connection: Connection, num_ctx: int | None) -> None:
        self._connection = connection.with_errors(refusals.error_from)
        self._api = native_api(connection)
        self._num_ctx = num_ctx
        self._version = Version("")
        self._digests: dict[str, str] = {}
        self._contexts: dict[str, int] = {}  # as seen while the model was loaded
        self._used: set[str] = set()  # since their context was last seen
        self.infos: dict[str, ModelInfo] = {}

    async def models(self) -> list[Model]:
        version = await self._connection.read(f"{self._api}/version", Version)
        if version.release < OLDEST:
            raise BackendError(
                f"Ollama {version.version[:40]} cuts long prompts whatever it is told. Upgrade it "
                f"to {'.'.join(map(str, OLDEST))} or later."
            )
        # A cloud model would take prompts off the machine that the operator named.
        local = [entry for entry in await self._entries("tags") if not entry.remote_host]
        if version != self._version:
            self._version, self._digests = version, {}
        await self._describe(local)
        await self._observe_contexts()
        chat = [name for name, info in self.infos.items() if "completion" in info.capabilities]
        if not chat:
            raise BackendError("Ollama has no chat model. Get one with: ollama pull NAME")
        return [self._model(name) for name in sorted(chat)]

    async def _entries(self, route: str) -> tuple[Entry, ...]:
        return (await self._connection.read(f"{self._api}/{route}", ModelEntries)).models or ()

    async def _describe(self, entries: list[Entry]) -> None:
        """Look up each model that is new or has changed, and forget those that are gone."""
        for entry in entries:
            if self._digests.get(entry.name) != entry.digest:
                with suppress(BackendError):  # one damaged model must not hide the others
                    url, body = f"{self._api}/show", {"model": entry.name}
                    shown = await self._connection.read(url, Shown, body)
                    self.infos[entry.name] = describe(shown, self._version.release)
                    self._digests[entry.name] = entry.digest
                    self._contexts.pop(entry.name, None)
        for name in self.infos.keys() - {entry.name for entry in entries}:
            for known in (self.infos, self._digests, self._contexts):
                known.pop(name, None)

    async def _observe_contexts(self) -> None:
        """Record the context of each loaded model, unless another client may have chosen it."""
        used = set(self._used)
        for entry in await self._entries("ps"):
            ours = entry.name in used
            asked = self._asked_context(entry.name)
            if entry.context_length > 0 and (ours or not (asked or entry.name in self._contexts)):
                self._contexts[entry.name] = entry.context_length
        self._used -= used

    def _asked_context(self, name: str) -> int | None:
        info = self.infos.get(name, ModelInfo())
        return info.context_for(self._num_ctx or info.num_ctx)

    def _model(self, name: str) -> Model:
        short = name.removesuffix(_DEFAULT_TAG)
        return Model(
            name,
            root=self._digests.get(name, ""),
            max_model_len=self._contexts.get(name) or self._asked_context(name),
            aliases=(short,) if short != name else (),
            on_demand=True,
        )

    async def load(self, model: Model) -> Model:
        body: Json = request.base_body(model.id, self._num_ctx) | {"messages": []}
        await self._connection.call(f"{self._api}/chat", body, LOAD_TIMEOUT_S)
        self._used.add(model.id)
        await self._observe_contexts()
        return replace(model, max_model_len=self._model(model.id).max_model_len)

    async def status(self) -> Status:
        return Status()

    async def discover(self, model: Model, configured: PartialCapabilities) -> Discovery:
        info = self.infos.get(model.id, ModelInfo())
        family = configured.family or family_named_by(info.architecture, model.id)
        # Left unset for a model with no switch, a family's own default would be to think.
        unswitched = False if FAMILIES[family or "generic"].opens_reasoning else None
        can = info.capabilities
        found = PartialCapabilities(
            server="ollama",
            family=family,
            max_model_len=model.max_model_len,
            limits=limits_for(sees="vision" in can, hears="audio" in can),
            reasoning_parser=True,
            tool_parser="tools" in can,
            thinking=info.thinks or unswitched,
            thinking_budget=False,
        )
        return Discovery(found.over(VIDEO_AS_IMAGES).over(NOT_VLLM), self._version.version[:40])

    def notes_on(self, payload: Json, task: Task) -> list[str]:
        if task == "completion":
            return []
        return request.translate(payload, self._info(payload), self._num_ctx, lambda _: None)[1]

    def _info(self, payload: Json) -> ModelInfo:
        return self.infos.get(payload["model"], ModelInfo())

    def chat(
        self, payload: Json, headers: TraceHeaders, *, raw: bool, task: Task = "chat"
    ) -> RawReply:
        return each_choice(payload, partial(self._one_choice, headers=headers, task=task))

    async def _one_choice(self, payload: Json, headers: TraceHeaders, task: Task) -> RawReply:
        if task == "completion":
            raise no_completions()
        if any(media_parts(payload)):
            payload = await asyncio.to_thread(with_openai_media, payload)
        info, url = self._info(payload), f"{self._api}/chat"
        # Always on a thread, since it rewrites every message and there may be very many.
        body, _ = await asyncio.to_thread(
            request.translate, payload, info, self._num_ctx, base64_of
        )
        if "format" in body and body.get("think") is False and not info.formats_without_thinking:
            # Its chat route would wait for the end of a reasoning that never begins.
            url, body = (
                f"{self._api}/generate",
                request.as_raw_prompt(body, await self._prompt(body)),
            )
        writer = ChunkWriter(body["model"], stream=body["stream"])
        try:
            async with aclosing(self._connection.stream(url, body, headers)) as batches:
                async for replies in batches:
                    yield list(map(writer.write, replies))
        except BackendRefusedError:
            self._used.add(body["model"])  # it loads the model before it counts the prompt
            raise
        self._used.add(body["model"])

    async def _prompt(self, body: Json) -> str:
        """Return the prompt that Ollama writes for a chat. It loads the model, but runs nothing."""
        asked = body | {"stream": False, "_debug_render_only": True}
        match await self._connection.call(f"{self._api}/chat", asked, LOAD_TIMEOUT_S):
            case {"_debug_info": {"rendered_template": str(prompt)}}:
                return prompt
        raise BackendError("Ollama gave no prompt to apply the format to. Upgrade it.")

    def capabilities_from_error(
        self, error: BackendError, assumed: Capabilities
    ) -> PartialCapabilities | None:
        return None  # its errors hold no numbers, and each health check reads the models again

    def says_too_long(self, error: BackendError) -> bool:
        return errors.blames_prompt(error)

    async def close(self) -> None:
        await self._connection.close()
