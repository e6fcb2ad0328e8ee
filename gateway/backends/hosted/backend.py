"""A provider behind the backend interface, reached through litellm."""

import asyncio
import importlib
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gateway.backends.base import Discovery, Model, Status, Tracing, no_completions
from gateway.backends.hosted.wire import Provider, arguments_for, tidy
from gateway.backends.vllm import refusals
from gateway.chat.request import Json, Task
from gateway.config.settings import BackendSettings, Timeouts
from gateway.config.traits import Limits, Traits
from gateway.errors import BackendError, BackendRefusedError
from gateway.fit.capabilities import Capabilities
from gateway.models import family_named_by

FRAMES_AS_IMAGES = 32  # providers limit the images in a request, some to 100 or fewer
_NO_DOWNLOADS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS")
_TOO_LONG = "The prompt is too long for the provider."


@cache
def _litellm() -> Any:
    """Takes seconds. Outside production mode, litellm would also read any .env file nearby."""
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    os.environ.update({f"LITELLM_LOCAL_{name}": "True" for name in _NO_DOWNLOADS})
    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    litellm.turn_off_message_logging = True
    return litellm


class HostedBackend:
    """No check reaches the provider, since each would cost money. Only requests show a fault."""

    def __init__(self, settings: BackendSettings, timeouts: Timeouts) -> None:
        self._settings = settings
        self._timeouts = timeouts
        self._model = settings.litellm_model or ""
        self._family = settings.family or settings.preset.family or family_named_by(self._model)
        self._facts: Json = {}  # from the table of models that ships in litellm
        self._provider: Provider | None = None

    async def models(self) -> list[Model]:
        self._provider = self._provider or await asyncio.to_thread(self._look_up)
        return [Model(self._model)]

    def _look_up(self) -> Provider:
        litellm = _litellm()
        try:
            name = litellm.get_llm_provider(self._model)[1]
        except litellm.BadRequestError:
            raise BackendError(
                "litellm knows no provider for litellm_model. Write it as PROVIDER/MODEL."
            ) from None
        try:
            self._facts = dict(litellm.get_model_info(self._model))
        except Exception:  # the model is not listed, or the look-up failed
            self._facts = {}
        return Provider(
            fields=frozenset(litellm.get_supported_openai_params(self._model) or ()),
            like_vllm=name == "hosted_vllm" or self._family not in (None, "generic"),
            reasons=bool(self._facts.get("supports_reasoning")),
            max_output_tokens=self._facts.get("max_output_tokens"),
        )

    async def status(self) -> Status:
        return Status()

    async def reveal(self, model: Model, written: Traits) -> Discovery:
        assert self._provider, "models() comes first"
        facts, limits = self._facts, Limits()
        if facts:
            sight = None if facts.get("supports_vision") else 0
            hearing = None if facts.get("supports_audio_input") else 0
            limits = Limits(image=sight, video=sight, audio=hearing)
        as_images = written.video_as_images
        as_images = not self._provider.like_vllm if as_images is None else as_images
        usual = Traits(
            family=self._family,
            max_model_len=facts.get("max_input_tokens") or None,
            limits=limits,
            reasoning_parser=True,
            request_media_kwargs=False,
            thinking_budget=False,
            max_decoded_bytes=None if self._provider.like_vllm else 0,
            video_as_images=as_images,
            max_frames=FRAMES_AS_IMAGES if as_images else None,
        )
        # These are assumptions, so a profile knows better.
        return Discovery(self._settings.preset.over(usual))

    async def chat(
        self, payload: Json, headers: Tracing, notes: list[str], *, raw: bool, task: Task = "chat"
    ) -> AsyncGenerator[list[Json], None]:
        if task == "completion":
            raise no_completions()
        provider = self._provider
        assert provider, "a backend gets requests only once it has listed its models"
        arguments = await asyncio.to_thread(arguments_for, payload, provider, notes)
        thinking = (payload.get("chat_template_kwargs") or {}).get("enable_thinking")
        keep_thought = provider.like_vllm or thinking is not False

        def chunks_in(reply: Any) -> list[Json]:
            dump = reply.model_dump(exclude_none=True, warnings=False)
            note = "The provider thought though thinking was off. The thought was left out."
            if tidy(dump, keep_thought=keep_thought) and note not in notes:
                notes.append(note)
            return [dump]

        with self._explained():
            reply = await _litellm().acompletion(**arguments, **self._connection())
        if not arguments.get("stream"):
            yield chunks_in(reply)
            return
        try:
            while True:
                with self._explained():
                    chunk = await anext(reply, None)
                if chunk is None:
                    break
                yield chunks_in(chunk)
        finally:
            await reply.aclose()

    def _connection(self) -> Json:
        key, limits = self._settings.api_key, self._timeouts
        return {
            "model": self._model,
            "api_base": self._settings.url or None,
            "api_key": key and key.get_secret_value(),
            "timeout": _litellm().main.httpx.Timeout(limits.request_s, connect=limits.connect_s),
            "max_retries": 0,  # the gateway retries, and elsewhere
        }

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # litellm raises its providers' errors, and plain ones too
            key = self._settings.api_key
            raise _error_from(error, key.get_secret_value() if key else None) from error

    def lesson(self, error: BackendError, believed: Capabilities) -> Traits | None:
        return refusals.lesson(error, believed)

    def says_too_long(self, error: BackendError) -> bool:
        return error.message.startswith(_TOO_LONG) or refusals.is_too_long(error)

    async def close(self) -> None:
        if self._provider:
            await _litellm().close_litellm_async_clients()


def _error_from(error: Exception, key: str | None) -> BackendError:
    status, name = getattr(error, "status_code", None), type(error).__name__
    if status not in (400, 413, 422, 429):
        # Not its text, which may hold the provider's address or a part of the key.
        return BackendError(f"The provider failed ({name}, status {status}).")
    if status == 429:
        return BackendRefusedError("The provider is limiting requests.", None, status)
    text = str(getattr(error, "message", error))
    text = text.replace(key, "[key]") if key else text
    said = (text.partition("Exception - ")[2] or text)[: refusals.MAX_MESSAGE_CHARS]
    prefix = f"{_TOO_LONG} " if name == "ContextWindowExceededError" else ""
    refusal = BackendRefusedError(prefix + said, None, status)
    refusal.said, refusal.anywhere = said, False
    return refusal
