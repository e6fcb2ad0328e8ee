"""Write a batch's input lines, and read its result lines as rows. No I/O."""

from typing import NamedTuple

import msgspec

from gateway.cli.client import CUT_OFF_NOTE, chat_body
from gateway.cli.terminal import with_file_name
from gateway.core.request import Json

ENDPOINT = "/v1/chat/completions"
_PART = "messages[0].content[0]"
_FILE_FAULTS = (400, 413, 422)  # any other failure may not happen again


class Row(msgspec.Struct):
    """What the output says of one file. It has an answer or an error."""

    file: str
    answer: str | None = None
    error: str | None = None
    notes: list[str] = []
    finish_reason: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning: str | None = None


class FileResult(NamedTuple):
    row: Row
    final: bool  # or the next run asks again


def input_line(custom_id: str, name: str, file_id: str, question: str, fields: Json) -> bytes:
    part = {"type": "file", "file": {"file_id": file_id, "filename": _base(name)}}
    body = chat_body([part], question, fields)
    line = {"custom_id": custom_id, "method": "POST", "url": ENDPOINT, "body": body}
    return msgspec.json.encode(line) + b"\n"


def read_result(line: Json, name: str) -> FileResult:
    """Return the result in a line of a batch's output file or error file."""
    response = line.get("response") or {}
    status, body = response.get("status_code"), response.get("body") or {}
    if status != 200:
        message = (line.get("error") or body["error"])["message"]
        row = Row(name, error=with_file_name(message, _PART, _base(name)))
        return FileResult(row, final=status in _FILE_FAULTS)
    choice, usage = body["choices"][0], body.get("usage") or {}
    notes = [with_file_name(note, _PART, _base(name)) for note in body["gateway"]["notes"]]
    row = Row(
        name,
        answer=choice["message"].get("content") or "",
        notes=notes + [CUT_OFF_NOTE] * (choice["finish_reason"] == "length"),
        finish_reason=choice["finish_reason"],
        model=body.get("model"),
        prompt_tokens=usage.get("prompt_tokens"),
        completion_tokens=usage.get("completion_tokens"),
        reasoning=choice["message"].get("reasoning") or choice["message"].get("reasoning_content"),
    )
    return FileResult(row, final=True)


def _base(name: str) -> str:
    return name.rpartition("/")[2]
