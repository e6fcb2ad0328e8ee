"""A multipart form, and the chat request that `curl -F` means by one."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from gateway.chat.decode import chat_from, parse_object
from gateway.chat.fields import optional
from gateway.chat.request import ChatRequest, Json, Stored
from gateway.errors import InvalidRequestError

CHAT_TEXTS = ("prompt", "model", "stream", "request")
_SWITCHES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_URL = re.compile(r"(?:https?|file)://|data:", re.IGNORECASE)
_FILE_ID = re.compile(r"file-[0-9a-f]+")


@dataclass(frozen=True)
class Upload:
    name: str
    mime: str
    file: Stored
    size: int


@dataclass
class Form:
    entries: list[tuple[str, str | Upload]] = field(default_factory=list)

    def texts(self, name: str) -> list[str]:
        return [value for key, value in self.entries if key == name and isinstance(value, str)]

    def text(self, name: str) -> str | None:
        values = self.texts(name)
        if len(values) > 1:
            raise InvalidRequestError(f"{name} is given {len(values)} times; keep one.", name)
        return values[0] if values else None

    def switch(self, name: str) -> bool | None:
        text = (self.text(name) or "").strip().lower()
        if text and text not in _SWITCHES:
            raise InvalidRequestError(f"{name} must be true or false, not {text[:40]!r}.", name)
        return _SWITCHES.get(text)

    def upload(self) -> Upload:
        """For a route that takes one file."""
        uploads = [value for _, value in self.entries if isinstance(value, Upload)]
        if len(uploads) != 1:
            raise InvalidRequestError(
                f"Send one file, not {len(uploads)}. With curl, that is -F file=@NAME.", "file"
            )
        return uploads[0]

    def others(self, known: Collection[str]) -> list[str]:
        """The names of the text fields that are not `known`."""
        names = (key for key, value in self.entries if isinstance(value, str) and key not in known)
        return list(dict.fromkeys(name[:100] for name in names))


def decode_form(form: Form, max_text_bytes: int) -> ChatRequest:
    """The files and the prompt are a user's turn, after any messages in `request`."""
    if unknown := form.others((*CHAT_TEXTS, "file")):
        raise InvalidRequestError(
            f"{unknown[0]!r} is not a form field here. Use file, {', '.join(CHAT_TEXTS)}. Any "
            """other chat field goes in the last, as in -F 'request={"max_tokens": 100}'.""",
            unknown[0],
        )
    fields = parse_object((form.text("request") or "{}").encode(), "request")
    for name, value in {
        "model": form.text("model") or None,
        "stream": form.switch("stream"),
    }.items():
        if value is not None:
            if fields.get(name) not in (None, value):
                raise InvalidRequestError(f"{name} differs from request.{name}; keep one.", name)
            fields[name] = value

    files = [value for key, value in form.entries if key not in CHAT_TEXTS]
    messages = fields["messages"] = optional(fields.get("messages"), list, "messages") or []
    _add_turn(messages, list(map(_part, files)), form.text("prompt"))
    request = chat_from(fields, max_text_bytes)
    # They lead the last message, so they are the first of its media.
    attached = (part for part in request.media if part.message == len(messages) - 1)
    for part, file in zip(attached, files, strict=False):
        if isinstance(file, Upload):
            part.source, part.name, part.mime = file.file, file.name, file.mime
    return request


def _part(file: str | Upload) -> Json:
    if isinstance(file, Upload):
        return {"type": "file", "file": {"file_data": ""}}
    if _FILE_ID.fullmatch(file):
        return {"type": "file", "file": {"file_id": file}}
    if _URL.match(file):
        return {"type": "file", "file": {"file_data": file}}
    raise InvalidRequestError(
        f"file is the text {file[:80]!r}, which is neither a URL nor a file id. "
        "To attach a file with curl, put @ before its name: -F file=@clip.mov.",
        "file",
    )


def _add_turn(messages: list[Json], parts: list[Json], prompt: str | None) -> None:
    last = messages[-1] if messages else None
    if prompt:
        messages.append({"role": "user", "content": [*parts, {"type": "text", "text": prompt}]})
    elif parts and isinstance(last, dict) and last.get("role") == "user":
        content = last.get("content") or []
        last["content"] = [*parts, *(content if isinstance(content, list) else [content])]
    elif parts:
        messages.append({"role": "user", "content": parts})
    elif not messages:
        raise InvalidRequestError(
            'The form is empty. Send -F file=@clip.mov -F prompt="What happens?".', "prompt"
        )
