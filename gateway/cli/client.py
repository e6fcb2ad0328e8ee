"""What the commands that call a running gateway share."""

import mimetypes
import os
from collections.abc import Iterable
from io import BufferedReader

from aiohttp import BufferedReaderPayload, FormData
from pydantic import ValidationError

from gateway.config.backends import BackendSettings
from gateway.core.errors import BackendError, ConfigError
from gateway.core.request import Json

KEY_HINT = "The key comes from --api-key or OMNI_GATEWAY_API_KEY."
CUT_OFF_NOTE = "The reply was cut off at the token limit."


def gateway_at(url: str, key: str | None) -> BackendSettings:
    """Return the gateway's checked address and key."""
    try:
        return BackendSettings.model_validate({"url": url, "api_key": key})
    except ValidationError:
        raise ConfigError("check --api-key, and write --url like http://127.0.0.1:8080") from None


def unreachable_error(url: str) -> BackendError:
    return BackendError(
        f"Nothing answers at {url}. Start a gateway with 'omni-gateway serve', or pass its --url."
    )


def chat_body(parts: Iterable[Json], question: str, fields: Json) -> Json:
    content = [*parts, {"type": "text", "text": question}]
    return fields | {"messages": [{"role": "user", "content": content}]}


def attach(form: FormData, file: BufferedReader, name: str) -> None:
    """Add a file to a form. Left to itself, aiohttp fails on a path that is not UTF-8."""
    payload = BufferedReaderPayload(file, filename=name, content_type=mime_of(name))
    form.add_field("file", payload, filename=name)


def name_as_text(name: str) -> str:
    """Return a file's name with each byte that is not UTF-8 written as \\xe9."""
    return os.fsencode(name).decode(errors="backslashreplace")


def mime_of(name: str) -> str:
    return mimetypes.guess_type(name)[0] or "application/octet-stream"
