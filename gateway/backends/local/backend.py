"""The built-in model behind the backend interface. It answers one request at a time."""

import asyncio
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

from gateway.backends.base import Discovery, Model, Status, Tracing, no_completions
from gateway.backends.local.engine import Ears, Eyes, show_only_downloads
from gateway.backends.local.options import Options, read_options
from gateway.backends.local.prompt import Prompt, build_prompt
from gateway.chat.request import Json, Task
from gateway.config.settings import LocalSettings
from gateway.config.traits import Limits, Traits
from gateway.errors import BackendError, BackendRefusedError, UnavailableError
from gateway.fit.capabilities import Capabilities
from gateway.models.smolvlm import SmolVLM
from gateway.reply.stops import StopFilter

MAX_WAITING = 16
DEFAULT_MAX_TOKENS = 512  # a small model can repeat itself for ever
_TOO_LONG = "The prompt is too long"


class LocalBackend:
    def __init__(self, settings: LocalSettings, announce: Callable[[str], None]) -> None:
        """Downloads and loads the models, which can take minutes."""
        self._settings = settings
        show_only_downloads()
        announce(settings.model)
        self._eyes = Eyes(settings.model)
        announce(settings.speech_model)
        self._ears = Ears(settings.speech_model)
        self._thread = ThreadPoolExecutor(1, "local-model")
        self._turn = asyncio.Lock()
        self._requests = 0

    async def models(self) -> list[Model]:
        return [Model(self._settings.model, max_model_len=self._eyes.context)]

    async def status(self) -> Status:
        return Status()

    async def reveal(self, model: Model, written: Traits) -> Discovery:
        traits = Traits(
            family=SmolVLM.name,
            max_model_len=model.max_model_len,
            limits=Limits(image=4, video=2, audio=4),
            reasoning_parser=True,
            tool_parser=False,
            thinking_budget=False,
            max_frames=self._settings.max_frames,
            max_decoded_bytes=0,
        )
        return Discovery(traits)

    async def chat(
        self, payload: Json, headers: Tracing, notes: list[str], *, raw: bool, task: Task = "chat"
    ) -> AsyncGenerator[list[Json], None]:
        if task == "completion":
            raise no_completions()
        options, unused = read_options(payload)
        notes += unused
        if task == "transcription" and len(payload["messages"][0]["content"]) > 2:
            notes.append("The built-in model does not apply: language, prompt, keywords.")
        if self._requests > MAX_WAITING:
            raise UnavailableError(f"{MAX_WAITING} requests are waiting for the built-in model.")
        left = threading.Event()
        chunks = self._reply(payload, task, options, left, notes)
        step = partial(asyncio.get_running_loop().run_in_executor, self._thread, next, chunks, None)
        self._requests += 1
        try:
            async with self._turn:
                # A token at a time, so that the model stops when the client does.
                while chunk := await step():
                    yield [chunk]
        finally:
            left.set()
            self._requests -= 1

    def lesson(self, error: BackendError, believed: Capabilities) -> Traits | None:
        return None

    def says_too_long(self, error: BackendError) -> bool:
        return error.message.startswith(_TOO_LONG)

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _reply(
        self, payload: Json, task: Task, options: Options, left: threading.Event, notes: list[str]
    ) -> Iterator[Json]:
        def checkpoint() -> None:
            if left.is_set():
                raise BackendError("The client has left.")

        prompt = build_prompt(payload, partial(self._ears.transcribe, checkpoint=checkpoint))
        if task == "transcription":  # SmolVLM2 could only garble what Whisper heard
            words = {"content": " ".join(prompt.heard)}
            yield {"choices": [{"index": 0, "delta": words, "finish_reason": "stop"}]}
            return
        ids = self._eyes.encode(prompt)
        if len(ids) >= self._eyes.context:
            raise BackendRefusedError(
                f"{_TOO_LONG}: it has {len(ids)} tokens, and the built-in model's context is "
                f"{self._eyes.context}. Send less.",
                "messages",
            )
        asked = options.max_completion_tokens or options.max_tokens
        limit = min(asked or DEFAULT_MAX_TOKENS, self._eyes.context - len(ids))
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        head["model"] = self._settings.model
        thinking = (payload.get("chat_template_kwargs") or {}).get("enable_thinking", True)
        heard = "\n".join(f'{self._settings.speech_model} heard: "{t}"' for t in prompt.heard)
        used = 0
        for index in range(options.n):
            if heard and thinking:
                yield head | {"choices": [{"index": index, "delta": {"reasoning": heard}}]}
            for choice in self._choice(ids, prompt, options, index, limit):
                used += 1
                if choice["finish_reason"] == "length" and limit != asked:
                    notes.append(f"The built-in model stopped at its limit of {limit} tokens.")
                yield head | {"choices": [choice]}
        usage = {
            "prompt_tokens": len(ids),
            "completion_tokens": used,
            "total_tokens": len(ids) + used,
        }
        yield head | {"choices": [], "usage": usage}

    def _choice(
        self, ids: list[int], prompt: Prompt, options: Options, index: int, limit: int
    ) -> Iterator[Json]:
        stops = StopFilter(options.stops)
        tokens = islice(self._eyes.generate(ids, prompt.pictures, options, index), limit)
        for count, token in enumerate(tokens, 1):
            text = stops.feed(token.text)
            reason = "stop" if token.ends or stops.hit else "length" if count == limit else None
            yield {
                "index": index,
                "delta": {"content": text + stops.flush() if reason else text},
                "logprobs": token.logprobs and {"content": [token.logprobs]},
                "finish_reason": reason,
            }
            if reason:
                return
