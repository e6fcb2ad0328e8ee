"""The built-in model behind the backend interface. It answers one request at a time."""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

from gateway.backends.base import Discovery, Model, RawReply, Status, TraceHeaders, no_completions
from gateway.backends.local.grammar import Grammar
from gateway.backends.local.models import SpeechModel, Token, VisionModel, show_only_downloads
from gateway.backends.local.options import (
    GenerationOptions,
    read_options,
    read_schema,
    unused_fields,
)
from gateway.backends.local.prompt import build_prompt
from gateway.config.backends import LocalSettings
from gateway.config.capabilities import Limits, PartialCapabilities
from gateway.core.errors import BackendError, BackendRefusedError, UnavailableError
from gateway.core.events import Note
from gateway.core.request import Json, Task
from gateway.families.smolvlm import SmolVLM
from gateway.parsing.buffers import StopFilter
from gateway.planning.capabilities import Capabilities

MAX_WAITING = 16
DEFAULT_MAX_TOKENS = 512  # a small model can repeat itself for ever
_TOO_LONG = "The prompt is too long"


class LocalBackend:
    """Runs the models on one thread. Downloading and loading them can take minutes."""

    def __init__(self, settings: LocalSettings, announce: Callable[[str], None]) -> None:
        self._settings = settings
        show_only_downloads()
        announce(settings.model)
        self._vision = VisionModel(settings.model, settings.dtype)
        announce(settings.speech_model)
        self._speech = SpeechModel(settings.speech_model)
        self._thread = ThreadPoolExecutor(1, "local-model")
        self._lock = asyncio.Lock()
        self._requests = 0

    async def models(self) -> list[Model]:
        return [Model(self._settings.model, max_model_len=self._vision.context)]

    async def status(self) -> Status:
        return Status()

    async def discover(self, model: Model, configured: PartialCapabilities) -> Discovery:
        capabilities = PartialCapabilities(
            family=SmolVLM.name,
            max_model_len=model.max_model_len,
            limits=Limits(image=4, video=2, audio=4),
            reasoning_parser=True,
            tool_parser=False,
            thinking_budget=False,
            max_frames=self._settings.max_frames,
            max_decoded_bytes=0,
        )
        return Discovery(capabilities)

    def notes_on(self, payload: Json, task: Task) -> list[str]:
        if task == "completion":
            return []
        unused = unused_fields(payload)
        # After the sound and the instruction, a transcription's parts are its hints.
        if task == "transcription" and payload["messages"][0]["content"][2:]:
            unused += ["language", "prompt", "keywords"]
        return [f"The built-in model does not apply: {', '.join(unused)[:200]}."] if unused else []

    async def chat(
        self, payload: Json, headers: TraceHeaders, *, raw: bool, task: Task = "chat"
    ) -> RawReply:
        if task == "completion":
            raise no_completions()
        options, schema = read_options(payload), read_schema(payload)
        if self._requests > MAX_WAITING:
            raise UnavailableError(f"{MAX_WAITING} requests are waiting for the built-in model.")
        cancelled = threading.Event()
        self._requests += 1
        try:
            grammar = None
            if schema is not None:  # before the queue, so that a bad one is refused at once
                grammar = await asyncio.to_thread(self._vision.grammars.compile, schema)
            chunks = self._reply(payload, task, options, grammar, cancelled)
            next_chunk = partial(
                asyncio.get_running_loop().run_in_executor, self._thread, next, chunks, None
            )
            async with self._lock:
                # A token at a time, so that the model stops when the client does.
                while chunk := await next_chunk():
                    yield chunk if isinstance(chunk, Note) else [chunk]
        finally:
            cancelled.set()
            self._requests -= 1

    def capabilities_from_error(
        self, error: BackendError, assumed: Capabilities
    ) -> PartialCapabilities | None:
        return None

    def says_too_long(self, error: BackendError) -> bool:
        return error.message.startswith(_TOO_LONG)

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _reply(
        self,
        payload: Json,
        task: Task,
        options: GenerationOptions,
        grammar: Grammar | None,
        cancelled: threading.Event,
    ) -> Iterator[Json | Note]:
        """Yield the reply's chunks. This blocks, so it is advanced on the model's thread."""

        def checkpoint() -> None:
            if cancelled.is_set():
                raise BackendError("The client has left.")

        prompt = build_prompt(payload, partial(self._speech.transcribe, checkpoint=checkpoint))
        if task == "transcription":  # SmolVLM2 could only garble Whisper's transcript
            words = {"content": " ".join(prompt.transcripts)}
            yield {"choices": [{"index": 0, "delta": words, "finish_reason": "stop"}]}
            return
        ids = self._vision.encode(prompt)
        if len(ids) >= self._vision.context:
            raise BackendRefusedError(
                f"{_TOO_LONG}: it has {len(ids)} tokens, and the built-in model's context is "
                f"{self._vision.context}. Send less.",
                "messages",
            )
        asked = options.max_completion_tokens or options.max_tokens
        limit = min(asked or DEFAULT_MAX_TOKENS, self._vision.context - len(ids))
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        head["model"] = self._settings.model
        thinking = (payload.get("chat_template_kwargs") or {}).get("enable_thinking", True)
        speech_model = self._settings.speech_model
        transcripts = "\n".join(f'{speech_model} heard: "{text}"' for text in prompt.transcripts)
        embeddings = self._vision.embed(ids, prompt.pictures, checkpoint)
        completion_tokens = 0
        for index in range(options.n):
            if transcripts and thinking:
                yield head | {"choices": [{"index": index, "delta": {"reasoning": transcripts}}]}
            tokens = self._vision.generate(embeddings, options, grammar, index)
            for choice in _choice(tokens, options, index, limit):
                completion_tokens += 1
                if choice["finish_reason"] == "length" and limit != asked:
                    yield Note(f"The built-in model stopped at its limit of {limit} tokens.")
                yield head | {"choices": [choice]}
        usage = {
            "prompt_tokens": len(ids),
            "completion_tokens": completion_tokens,
            "total_tokens": len(ids) + completion_tokens,
        }
        yield head | {"choices": [], "usage": usage}


def _choice(
    tokens: Iterator[Token], options: GenerationOptions, index: int, limit: int
) -> Iterator[Json]:
    stops = StopFilter(options.stops)
    for count, token in enumerate(islice(tokens, limit), 1):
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
