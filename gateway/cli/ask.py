"""`ask`: a streaming client. Only the answer goes to standard output, so that it can be piped."""

import asyncio
import mimetypes
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError
from rich.console import Console

from gateway.backends.base import Attachment
from gateway.backends.vllm.http import Connection
from gateway.chat.request import Json
from gateway.cli.terminal import printable
from gateway.config.settings import BackendSettings, Timeouts
from gateway.errors import (
    BackendDownError,
    BackendError,
    BackendKeyError,
    ConfigError,
    InvalidRequestError,
)
from gateway.media.data_urls import write_data_url


def run(url: str, files: Sequence[str], question: str, fields: Json, key: str | None) -> None:
    if _is_file(question):
        raise ConfigError(f'the last argument is the question: ask {question} "What is this?"')
    asyncio.run(ask(url, files, question, fields, key))


async def ask(
    url: str, files: Sequence[str], question: str, fields: Json, key: str | None = None
) -> None:
    try:
        target = BackendSettings.model_validate({"url": url, "api_key": key})
    except ValidationError:
        raise ConfigError("check --api-key, and write --url like http://127.0.0.1:8080") from None
    with TemporaryDirectory() as folder:
        parts = [_part(name, Path(folder, str(number))) for number, name in enumerate(files)]
        payload = fields | {
            "messages": [{"role": "user", "content": [*parts, {"type": "text", "text": question}]}],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        connection, screen = Connection(target, Timeouts()), _Screen(files)
        try:
            async for chunks in connection.chat(payload, Timeouts().request_s):
                for chunk in chunks:
                    screen.show(chunk)
        except BackendDownError:
            raise BackendError(
                f"Nothing answers at {url}. Start a gateway with 'omni-gateway serve', "
                "or pass its --url."
            ) from None
        except BackendKeyError as error:
            way_out = "The key comes from --api-key or OMNI_GATEWAY_API_KEY."
            raise BackendError(f"{screen.readable(error.unsafe)} {way_out}") from None
        except BackendError as error:
            raise BackendError(screen.readable(error.reason)) from None
        finally:
            screen.end_line()
            await connection.close()
    if not screen.finished:
        raise BackendError("The reply ended before the model had finished.")


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # too long for a name
        return False


def _part(name: str, scratch: Path) -> Json:
    if name.startswith(("http://", "https://")):
        return {"type": "file", "file": {"file_data": name}}
    try:
        data = Path(name).read_bytes()
    except OSError as error:
        raise InvalidRequestError(
            f"Cannot read {name}: {error.strerror}. The question goes last, in quotes."
        ) from None
    write_data_url(scratch, mimetypes.guess_type(name)[0] or "application/octet-stream", [data])
    return {"type": "file", "file": {"filename": Path(name).name, "file_data": Attachment(scratch)}}


class _Screen:
    def __init__(self, files: Sequence[str]) -> None:
        self._files = files
        self._aside = Console(stderr=True, soft_wrap=True)
        self._open: str | None = None  # which kind of text the cursor is after
        self._cut = False
        self.finished = False

    def show(self, chunk: Json) -> None:
        for choice in chunk.get("choices", ()):
            delta = choice["delta"]
            if thought := delta.get("reasoning") or delta.get("reasoning_content"):
                self._open = "thought"
                self._dim(thought, end="")
            if text := delta.get("content"):
                if self._open == "thought":
                    self._dim("\n")
                self._open = "answer"
                print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
            self._cut |= choice.get("finish_reason") == "length"
            self.finished |= choice.get("finish_reason") is not None
        if report := chunk.get("gateway"):
            self.end_line()
            self._summarize(report, chunk.get("usage") or {})

    def end_line(self) -> None:
        if self._open:
            print(file=sys.stdout if self._open == "answer" else sys.stderr, flush=True)
        self._open = None

    def readable(self, text: str) -> str:
        """With the user's file names in place of the paths of their parts."""
        for number, name in enumerate(self._files):
            text = text.replace(f"messages[0].content[{number}]", name)
        return printable(text)

    def _summarize(self, report: Json, usage: Json) -> None:
        self._dim(
            f"\nbackend {report['backend']} | {usage.get('prompt_tokens', '?')} prompt tokens "
            f"({report['media_tokens']} media) | {usage.get('completion_tokens', '?')} generated"
        )
        for note in report["notes"] + ["The reply was cut off at the token limit."] * self._cut:
            self._aside.out(f"note: {self.readable(note)}", style="yellow", highlight=False)

    def _dim(self, text: str, end: str = "\n") -> None:
        self._aside.out(printable(text), style="dim", highlight=False, end=end)
