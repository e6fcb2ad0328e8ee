"""Write a batch's results as the lines of its output and error files."""

import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import GatewayError
from gateway.core.request import Json
from gateway.formats.base import error_body
from gateway.jobs.batch_input import BatchLine
from gateway.jobs.batch_state import Ending

# JSON allows these in a string, but a client's `splitlines` would end the line there.
_BREAKS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"} | {b"\n": b" "}
_NOT_RUN = {
    "cancelled": "The batch was cancelled before this request had ended.",
    "expired": "The batch's completion_window ended before this request had.",
}
# Each total's path in the usage of a response, and in that of a completion.
_USAGE = {
    "input": (("input_tokens",), ("prompt_tokens",)),
    "output": (("output_tokens",), ("completion_tokens",)),
    "cached": (
        ("input_tokens_details", "cached_tokens"),
        ("prompt_tokens_details", "cached_tokens"),
    ),
    "reasoning": (
        ("output_tokens_details", "reasoning_tokens"),
        ("completion_tokens_details", "reasoning_tokens"),
    ),
}


class _Body(Struct):
    usage: object = None


class _Response(Struct):
    body: _Body


class _Result(Struct):
    custom_id: str
    response: _Response
    error: object


def result_line(custom_id: str, request_id: str, reply: bytes | GatewayError) -> bytes:
    """Return the line for a request that has ended."""
    if isinstance(reply, bytes):
        response = {"status_code": 200, "request_id": request_id, "body": Raw(reply)}
        return _line(request_id, custom_id, response, None)
    response = {"status_code": reply.status, "request_id": request_id, "body": error_body(reply)}
    return _line(request_id, custom_id, response, {"code": reply.code, "message": reply.message})


def _line(request_id: str, custom_id: str, response: Json | None, error: Json | None) -> bytes:
    keys = {"custom_id": custom_id, "response": response, "error": error}
    line = msgspec.json.encode({"id": f"batch_req_{request_id}", **keys})
    for raw, escaped in _BREAKS.items():
        line = line.replace(raw, escaped)
    return line + b"\n"


class OutputWriter:
    """Writes each line of a batch to one of two files, a shard at a time. Every call blocks."""

    def __init__(self, output: Path, errors: Path, ending: Ending) -> None:
        self.paths = {"completed": output, "failed": errors}
        self.counts: Counter[str] = Counter(completed=0, failed=0)
        self._tokens: Counter[str] = Counter()
        why = ending.error.message if ending.error else _NOT_RUN.get(ending.status, "")
        self._not_run = {"code": f"batch_{ending.status}", "message": why}

    def add_shard(self, lines: Sequence[BatchLine], results: Iterable[bytes]) -> None:
        """Add these results, and an error for each line that has none."""
        missing = dict.fromkeys(line.custom_id for line in lines)
        with (
            self.paths["completed"].open("ab") as output,
            self.paths["failed"].open("ab") as errors,
        ):
            for text in results:
                result = msgspec.json.decode(text, type=_Result)
                del missing[result.custom_id]
                (errors if result.error else output).write(text)
                self.counts["failed" if result.error else "completed"] += 1
                self._tokens.update(_tokens_in(result.response.body.usage))
            errors.writelines(
                _line(secrets.token_hex(16), custom_id, None, self._not_run)
                for custom_id in missing
            )
        self.counts["failed"] += len(missing)

    @property
    def usage(self) -> Json:
        tokens = self._tokens
        return {
            "input_tokens": tokens["input"],
            "input_tokens_details": {"cached_tokens": tokens["cached"]},
            "output_tokens": tokens["output"],
            "output_tokens_details": {"reasoning_tokens": tokens["reasoning"]},
            "total_tokens": tokens["input"] + tokens["output"],
        }


def _tokens_in(usage: object) -> dict[str, int]:
    return {name: sum(_count(usage, path) for path in paths) for name, paths in _USAGE.items()}


def _count(value: object, path: Sequence[str]) -> int:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) else 0
