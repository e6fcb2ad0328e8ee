"""Collect a multipart body's fields, and write its files to disk as they come."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from gateway.core.errors import BodyTooLargeError, InvalidRequestError
from gateway.core.media import StoredFile, Upload
from gateway.formats.form import Form
from gateway.formats.parts import MAX_NAME, MAX_PARTS
from gateway.formats.surrogates import replace_raw_surrogates
from gateway.workers.workspace import Workspace

MAX_FIELDS = MAX_PARTS + 64
MAX_FILENAME, _MAX_MIME = 255, 100


class FormReader:
    """Reads a form block by block. Starlette's own gives files no path for a worker to open."""

    def __init__(
        self, content_type: str, workspace: Workspace, texts: Collection[str], max_text_bytes: int
    ) -> None:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise _malformed("its Content-Type names no boundary. Let your client set that header")
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._field.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin,
                    "on_part_data": self._add,
                    "on_part_end": self._end,
                    "on_end": self._finish,
                },
            )
        except FormParserError as error:
            raise _malformed(str(error)) from None
        # Made now: a thread that made it later could do so after the request's clean-up.
        self._folder = workspace.folder
        self._texts = texts
        self._max_text_bytes = max_text_bytes
        self._text_bytes = 0
        self._form = Form()
        self._finished = False
        self._field, self._value, self._text = bytearray(), bytearray(), bytearray()
        self._headers: dict[bytes, bytes] = {}
        self._name = self._filename = ""
        self._path: Path | None = None
        self._digest = hashlib.sha256()

    def feed(self, block: bytes) -> None:
        """Parse the next bytes of the body. This writes to disk, and so blocks."""
        try:
            self._parser.write(block)
        except FormParserError as error:
            raise _malformed(str(error)) from None

    def close(self) -> Form:
        if not self._finished:
            raise _malformed("it ends before its closing boundary")
        return self._form

    def _end_header(self) -> None:
        self._headers[bytes(self._field).lower()] = bytes(self._value)
        self._field.clear()
        self._value.clear()

    def _begin(self) -> None:
        count = len(self._form.entries)
        if count == MAX_FIELDS:
            raise _malformed(f"it has over {MAX_FIELDS} parts")
        options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        if b"name" not in options:
            raise _malformed("one of its parts has no name")
        self._name = options[b"name"].decode(errors="replace")[:MAX_NAME]
        self._path = None
        if b"filename" in options and self._name not in self._texts:
            filename = replace_raw_surrogates(options[b"filename"], self._form.repairs)
            # Browsers and curl write a quote this way.
            self._filename = filename.decode(errors="replace").replace("%22", '"')
            self._path, self._digest = self._folder / f"upload-{count}", hashlib.sha256()
            self._path.touch()

    def _add(self, data: bytes, start: int, end: int) -> None:
        piece = memoryview(data)[start:end]
        if self._path:
            self._digest.update(piece)
            with self._path.open("ab") as file:
                file.write(piece)
            return
        self._text += piece
        self._text_bytes += len(piece)
        if self._text_bytes > self._max_text_bytes:
            raise BodyTooLargeError(
                f"The form's text is over {self._max_text_bytes} bytes (server.max_text_bytes). "
                "Send less, and attach each file with its name, as in -F file=@clip.mov.",
                self._name,
            )

    def _end(self) -> None:
        self._form.entries.append(
            (self._name, self._upload(self._path) if self._path else self._decoded())
        )
        self._headers.clear()
        self._text.clear()

    def _upload(self, path: Path) -> Upload:
        mime = media_type(self._headers.get(b"content-type"))
        file = StoredFile(path, self._digest.hexdigest())
        return Upload(self._filename[-MAX_FILENAME:], mime, file, path.stat().st_size)

    def _decoded(self) -> str:
        try:
            return replace_raw_surrogates(bytes(self._text), self._form.repairs).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidRequestError(
                f"{self._name} is not UTF-8 text. A file needs its name, as in -F file=@clip.mov.",
                self._name,
            ) from None

    def _finish(self) -> None:
        self._finished = True


def media_type(content_type: bytes | None) -> str:
    """Return a Content-Type without its parameters."""
    return parse_options_header(content_type)[0].decode(errors="replace")[:_MAX_MIME]


def _malformed(why: str) -> InvalidRequestError:
    return InvalidRequestError(f"The multipart form cannot be read: {why[:200].rstrip('.')}.")
