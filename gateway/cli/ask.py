"""`ask`: a streaming client. Only the answer goes to standard output, so that it can be piped."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from aiohttp import FormData
from rich.console import Console

from gateway.backends.base import Attachment
from gateway.backends.http import Connection, FormBody
from gateway.cli.client import (
    CUT_OFF_NOTE,
    KEY_HINT,
    attach,
    chat_body,
    gateway_at,
    mime_of,
    name_as_text,
    unreachable_error,
)
from gateway.cli.terminal import printable, with_file_name
from gateway.config.settings import Timeouts
from gateway.core.context import Progress
from gateway.core.errors import (
    BackendDownError,
    BackendError,
    BackendKeyError,
    ConfigError,
    InvalidRequestError,
)
from gateway.core.request import Json
from gateway.formats.base import PROGRESS
from gateway.media.data_urls import write_data_url

JSON_BYTES = 64 * 1024 * 1024  # hours of video would be over a gateway's limit on JSON
_STEPS = {
    "transcript": "search: transcribed {done} of {total} s",
    "windows": "search: examined {done} of {total} windows",
    "answer": "search: answering",
    "pages": "reading: {done} of {total} scanned pages",
    "parts": "reading: {done} of {total} parts",
    "merges": "reading: {done} of {total} merges",
}


def run(url: str, files: Sequence[str], question: str, fields: Json, key: str | None) -> None:
    if _is_file(question):
        raise ConfigError(f'the last argument is the question: ask {question} "What is this?"')
    asyncio.run(ask(url, files, question, fields, key))


async def ask(
    url: str, files: Sequence[str], question: str, fields: Json, key: str | None = None
) -> None:
    """Send the files and the question to a gateway, and print the reply as it streams."""
    target = gateway_at(url, key)
    with ExitStack() as stack:
        fields = fields | {"stream": True, "stream_options": {"include_usage": True}}
        payload = (_form if _are_large(files) else _json)(files, question, fields, stack)
        connection, printer = Connection(target, Timeouts()), _ReplyPrinter(files)
        try:
            reply = connection.chat(payload, Timeouts().request_s, on_comment=printer.show_progress)
            async for chunks in reply:
                for chunk in chunks:
                    printer.show(chunk)
        except BackendDownError:
            raise unreachable_error(url) from None
        except BackendKeyError as error:
            raise BackendError(f"{printer.readable(error.unsafe)} {KEY_HINT}") from None
        except BackendError as error:
            raise BackendError(printer.readable(error.reason)) from None
        finally:
            printer.end_line()
            await connection.close()
    if not printer.finished:
        raise BackendError("The reply ended before the model had finished.")


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # too long for a name
        return False


def _is_url(name: str) -> bool:
    return name.startswith(("http://", "https://", "s3://"))


def _are_large(files: Sequence[str]) -> bool:
    """Whether the files should go in a form. A pipe cannot, since its length is not known."""
    local = [name for name in files if not _is_url(name)]
    return all(map(_is_file, local)) and sum(Path(n).stat().st_size for n in local) > JSON_BYTES


def _json(files: Sequence[str], question: str, fields: Json, stack: ExitStack) -> Json:
    folder = stack.enter_context(TemporaryDirectory())
    parts = [_file_part(name, Path(folder, str(number))) for number, name in enumerate(files)]
    return chat_body(parts, question, fields)


def _form(files: Sequence[str], question: str, fields: Json, stack: ExitStack) -> FormBody:
    """Return a form, which is read from the files as it is sent."""
    form = FormData({"request": msgspec.json.encode(fields).decode()}, quote_fields=False)
    form.add_field("prompt", question)
    for name in files:
        if _is_url(name):
            form.add_field("file", name)
        else:
            attach(form, stack.enter_context(_open(name)), _sent_name(name))
    body = form()
    return FormBody(body, body.content_type)


def _file_part(name: str, scratch: Path) -> Json:
    """Return the content part for a URL or a file. A file's data URL is written to `scratch`."""
    if _is_url(name):
        return {"type": "file", "file": {"file_data": name}}
    with _open(name) as file:
        write_data_url(scratch, mime_of(name), [file.read()])
    return {
        "type": "file",
        "file": {"filename": _sent_name(name), "file_data": Attachment(scratch)},
    }


def _sent_name(name: str) -> str:
    return name_as_text(Path(name).name)


def _open(name: str) -> BufferedReader:
    try:
        return Path(name).open("rb")
    except OSError as error:
        raise InvalidRequestError(
            f"Cannot read {name}: {error.strerror}. The question goes last, in quotes."
        ) from None


class _ReplyPrinter:
    """Prints a stream: the answer to standard output, and the rest to standard error."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = files
        self._stderr = Console(stderr=True, soft_wrap=True)
        self._open_line: str | None = None  # the kind of text on the unfinished line
        self._truncated = False
        self._shown_tenth = "", 0  # of a search's step
        self.finished = False

    def show(self, chunk: Json) -> None:
        for choice in chunk.get("choices", ()):
            delta = choice["delta"]
            if reasoning := delta.get("reasoning") or delta.get("reasoning_content"):
                self._open_line = "reasoning"
                self._dim(reasoning, end="")
            if text := delta.get("content"):
                if self._open_line == "reasoning":
                    self._dim("\n")
                self._open_line = "answer"
                print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
            self._truncated |= choice.get("finish_reason") == "length"
            self.finished |= choice.get("finish_reason") is not None
        if metadata := chunk.get("gateway"):
            self.end_line()
            self._summarize(metadata, chunk.get("usage") or {})

    def show_progress(self, comment: bytes) -> None:
        """Print a flow's progress. Any other comment, or one that we cannot read, is skipped."""
        with suppress(msgspec.DecodeError):
            progress = msgspec.json.decode(comment.removeprefix(PROGRESS), type=Progress)
            # A transcript can have hundreds of pieces.
            tenth = progress.step, 10 * progress.done // max(1, progress.total)
            if tenth != self._shown_tenth:
                self._dim(_STEPS[progress.step].format_map(vars(progress)))
            self._shown_tenth = tenth

    def end_line(self) -> None:
        if self._open_line:
            print(file=sys.stdout if self._open_line == "answer" else sys.stderr, flush=True)
        self._open_line = None

    def readable(self, text: str) -> str:
        """Return `text` safe to print, with the user's file names for the paths of their parts."""
        for number, name in enumerate(self._files):
            text = with_file_name(text, f"messages[0].content[{number}]", name)
        return printable(text)

    def _summarize(self, metadata: Json, usage: Json) -> None:
        self._dim(
            f"\nbackend {metadata['backend']} | {usage.get('prompt_tokens', '?')} prompt tokens "
            f"({metadata['media_tokens']} media) | {usage.get('completion_tokens', '?')} generated"
        )
        for span in metadata.get("search", {}).get("spans", ()):
            start_s, end_s = span["start_s"], span["end_s"]
            self._dim(f"examined: {self.readable(span['part'])}, {start_s:.1f} to {end_s:.1f} s")
        truncation = [CUT_OFF_NOTE] if self._truncated else []
        for note in metadata["notes"] + truncation:
            self._stderr.out(f"note: {self.readable(note)}", style="yellow", highlight=False)

    def _dim(self, text: str, end: str = "\n") -> None:
        self._stderr.out(printable(text), style="dim", highlight=False, end=end)
