"""llama.cpp's server behind the backend interface."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from urllib.parse import urlencode

from gateway.backends import errors
from gateway.backends.base import Discovery, Model, RawReply, Status, TraceHeaders
from gateway.backends.choices import each_choice
from gateway.backends.defaults import NOT_VLLM, VIDEO_AS_IMAGES, limits_for
from gateway.backends.http import HEALTH_TIMEOUT_S, LOAD_TIMEOUT_S, PROBE_S, Connection
from gateway.backends.llama_cpp import refusals, wire
from gateway.backends.llama_cpp.props import ListedModel, Listing, Props
from gateway.backends.media_parts import media_parts, with_openai_media, without_media
from gateway.backends.vllm.discovery import HELLO, OMNI_AUDIO_TAG, OMNI_AUDIO_TOKEN
from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import BackendError, BackendRefusedError
from gateway.core.events import Note
from gateway.core.request import Json, Task
from gateway.families import family_named_by
from gateway.families.omni import Omni
from gateway.parsing.fields import parse_usage
from gateway.planning.capabilities import Capabilities

_PROBE_TOOL = "wave_at_the_gateway"
_THINKING = {"enable_thinking": True}
_SHIFTED = (
    "The reply outgrew the context, and llama.cpp dropped earlier tokens to go on. Start it with "
    "--no-context-shift."
)


class LlamaCppBackend:
    """One `llama-server`. As a router, it starts a server for each model that is asked for."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection.with_errors(refusals.error_from)
        self.props: dict[str, Props] = {}  # of each model that has been seen loaded
        self._without_tools: set[str] = set()

    async def models(self) -> list[Model]:
        connection = self._connection
        # Unlike the list of models, this needs the key.
        props = await connection.read(f"{connection.root}/props", Props)
        listed = (await connection.read(f"{connection.api}/models", Listing)).data
        if not props.is_router:
            self.props = {entry.id: props for entry in listed}
        else:
            listed = tuple(e for e in listed if props.models_autoload or _is_running(e))
            self.props = {e.id: self.props[e.id] for e in listed if e.id in self.props}
            for entry in filter(_is_running, listed):
                with suppress(BackendError):  # it has just been unloaded
                    await self._read_props(entry.id, HEALTH_TIMEOUT_S, autoload="false")
        if not listed:
            raise BackendError("llama.cpp has no model to serve. Load one, or set --models-dir.")
        return [
            self._described(Model(e.id, aliases=e.aliases, on_demand=props.is_router))
            for e in listed
        ]

    async def load(self, model: Model) -> Model:
        await self._read_props(model.id, LOAD_TIMEOUT_S)
        return self._described(model)

    async def _read_props(self, model: str, timeout_s: float, **query: str) -> None:
        url = f"{self._connection.root}/props?{urlencode({'model': model, **query})}"
        self.props[model] = await self._connection.read(url, Props, timeout_s=timeout_s)

    def _described(self, model: Model) -> Model:
        props = self.props.get(model.id, Props())
        aliases = tuple(alias for alias in model.aliases if alias != model.id)
        return replace(model, root=props.model_path, max_model_len=props.context, aliases=aliases)

    async def status(self) -> Status:
        return Status()  # its /metrics is off by default, and wakes a sleeping server

    async def discover(self, model: Model, configured: PartialCapabilities) -> Discovery:
        family = configured.family or family_named_by(PurePath(model.root).name, model.id)
        found: Json = {"server": "llama.cpp", "family": family, "reasoning_parser": True}
        props, complete = self.props.get(model.id), True
        if props:  # a probe would load a router's model
            seen = props.modalities
            found["limits"] = limits_for(sees=seen.vision, hears=seen.audio)
            found["max_model_len"] = props.context
            try:
                found |= await self._probe_template(model.id)
                found["family"] = family or await self._family_by_vocabulary(model.id)
                if found["thinking"] is not None and configured.thinking_budget is None:
                    found["thinking_budget"] = await self._enforces_budget(model.id)
            except BackendError:
                complete = False
        capabilities = PartialCapabilities.model_validate(found).over(VIDEO_AS_IMAGES)
        version = props.build_info[:40] if props else None
        return Discovery(capabilities.over(NOT_VLLM), version, complete)

    async def _probe_template(self, model: str) -> Json:
        """Return what the chat template does with tools and with the thinking switch."""

        async def prompt(**fields: object) -> str:
            try:
                return await self._prompt({"model": model, "messages": HELLO, **fields})
            except BackendRefusedError:
                return ""

        function = {"name": _PROBE_TOOL, "description": "Wave.", "parameters": {"type": "object"}}
        has_tools = _PROBE_TOOL in await prompt(tools=[{"type": "function", "function": function}])
        (self._without_tools.discard if has_tools else self._without_tools.add)(model)
        default, on, off = [
            await prompt(chat_template_kwargs=kwargs)
            for kwargs in ({}, _THINKING, {"enable_thinking": False})
        ]
        thinking = default == on if on != off and default in (on, off) else None
        return {"tool_parser": has_tools, "thinking": thinking}

    async def _enforces_budget(self, model: str) -> bool:
        """Return whether a budget of 0 leaves no reasoning, where there is some without one.

        Older builds ignore the field, and so do some that were started with `--reasoning-budget`.
        """

        async def reasons(**fields: object) -> bool:
            asked = {"model": model, "messages": HELLO, "max_tokens": 4, **fields}
            body, _ = self._translate(asked | {"chat_template_kwargs": _THINKING}, "chat")
            url = f"{self._connection.api}/chat/completions"
            match await self._connection.call(url, body, PROBE_S):
                case {"choices": [{"message": {"reasoning_content": str(reasoning)}}]}:
                    return bool(reasoning.strip())
            return False

        return await reasons() and not await reasons(thinking_token_budget=0)

    async def _family_by_vocabulary(self, model: str) -> str | None:
        tokens = await self._tokenize(model, OMNI_AUDIO_TAG, add_special=False)
        return Omni.name if tokens == [OMNI_AUDIO_TOKEN] else None

    async def _prompt(self, body: Json) -> str:
        url = f"{self._connection.root}/apply-template"
        return str((await self._connection.call(url, body, PROBE_S)).get("prompt") or "")

    async def _tokenize(self, model: str, text: str, *, add_special: bool) -> list[object]:
        body = {"model": model, "content": text, "add_special": add_special}
        reply = await self._connection.call(f"{self._connection.root}/tokenize", body, PROBE_S)
        return tokens if isinstance(tokens := reply.get("tokens"), list) else []

    async def count_text(self, payload: Json) -> int | None:
        with suppress(BackendError):
            prompt = await self._prompt(self._translate(without_media(payload), "chat")[0])
            return len(await self._tokenize(payload["model"], prompt, add_special=True)) or None
        return None

    def notes_on(self, payload: Json, task: Task) -> list[str]:
        return self._translate(wire.with_gateway_stops(payload, task), task)[1]

    def _translate(self, payload: Json, task: Task) -> tuple[Json, list[str]]:
        takes_tools = payload["model"] not in self._without_tools
        return wire.translate(payload, task, takes_tools=takes_tools)

    def chat(
        self, payload: Json, headers: TraceHeaders, *, raw: bool, task: Task = "chat"
    ) -> RawReply:
        payload = wire.with_gateway_stops(payload, task)
        # Its own `n` is limited to its slots, and its usage then counts one choice.
        return each_choice(payload, partial(self._one_choice, headers=headers, task=task))

    async def _one_choice(self, payload: Json, headers: TraceHeaders, task: Task) -> RawReply:
        body, route, prefill = self._translate(payload, task)[0], "completions", ""
        if task != "completion":
            route, prefill = "chat/completions", wire.prefill_of(body)
            if any(media_parts(body)):
                body = await asyncio.to_thread(with_openai_media, body)
        counts_as_it_goes = "timings_per_token" in body and "timings_per_token" not in payload
        last: object = None
        async with aclosing(self._connection.chat(body, None, headers, route)) as batches:
            async for chunks in batches:
                for chunk in chunks:
                    if prefill:
                        wire.remove_prefill(chunk, prefill)
                    if counts_as_it_goes:
                        wire.running_usage(chunk)
                    last = chunk.get("usage") or last
                yield chunks
        context, usage = self.props.get(body["model"], Props()).context, parse_usage(last)
        if context and usage and usage.prompt_tokens + usage.completion_tokens > context + 1:
            yield Note(_SHIFTED)

    def capabilities_from_error(
        self, error: BackendError, assumed: Capabilities
    ) -> PartialCapabilities | None:
        return refusals.capabilities_from_error(error, assumed)

    def says_too_long(self, error: BackendError) -> bool:
        return errors.blames_prompt(error)

    async def close(self) -> None:
        await self._connection.close()


def _is_running(entry: ListedModel) -> bool:
    return entry.status.value in ("loaded", "sleeping")
