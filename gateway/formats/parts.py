"""Read one media part: its source, its own options, and the keys that pass through."""

import re
from urllib.parse import unquote

from gateway.core.errors import InvalidRequestError, MediaLimitError
from gateway.core.media import MediaKind
from gateway.core.options import NO_PART_OPTIONS, PartOptions
from gateway.core.request import Json, Media
from gateway.formats.fields import required, validated

MAX_PARTS = 1024
MAX_NAME = 200
# By a chat part's type: the kind it declares, the key of its payload, and of the source in that.
CHAT_MEDIA_TYPES: dict[str, tuple[MediaKind | None, str, str]] = {
    "image_url": ("image", "image_url", "url"),
    "input_image": ("image", "image_url", "url"),
    "video_url": ("video", "video_url", "url"),
    "audio_url": ("audio", "audio_url", "url"),
    "input_audio": ("audio", "input_audio", "data"),
    "file": (None, "file", "file_data"),
}
# An object's key and a file's path have no query or fragment.
_ADDRESS = re.compile(r"(?:s3|file)://[^/]*(.*)|\w+://[^/]*([^?#]*)", re.IGNORECASE)
_DATA_HEADER = re.compile(r"data:([^;,]*)", re.IGNORECASE)
# vLLM 0.20 to 0.35 serve the old media for a reused `uuid`; the others describe the old bytes.
_NOT_FORWARDED = {"uuid", "format", "filename", "file_id", *PartOptions.model_fields}


def check_count(count: int, param: str) -> None:
    if count > MAX_PARTS:
        raise MediaLimitError(
            f"{param}: a request may hold {MAX_PARTS} media parts, and this is one more.", param
        )


def read_chat_media(part: Json, spelling: str, param: str) -> Media:
    """Return the media of a part whose type is one of `CHAT_MEDIA_TYPES`."""
    declared, payload_key, source_key = CHAT_MEDIA_TYPES[spelling]
    payload, path = part.get(payload_key), f"{param}.{payload_key}"
    if isinstance(payload, str):
        payload = {source_key: payload}
    return read_media(part, required(payload, dict, path), source_key, declared, param, path)


def read_media(
    part: Json, keys: Json, source_key: str, declared: MediaKind | None, param: str, path: str
) -> Media:
    """Return the media of the `part` at `param`.

    `keys`, at `path`, is the object that holds its source: the part itself, or one inside it.
    """
    source = file_id = ""
    if keys.get("file_id") and not keys.get(source_key):
        file_id = required(keys["file_id"], str, f"{path}.file_id")[:MAX_NAME]
    else:
        source = required(keys.get(source_key), str, f"{path}.{source_key}")
        if not source_key.endswith("url") and ":" not in source[:16]:
            source = f"data:;base64,{source}"
    return Media(
        param=param,
        source=source,
        declared=declared,
        options=_options(part, keys, param, path),
        name=_name(keys.get("filename"), source),
        mime=_mime(source),
        file_id=file_id,
        extra={k: v for k, v in keys.items() if k != source_key and k not in _NOT_FORWARDED},
    )


def _options(part: Json, keys: Json, param: str, path: str) -> PartOptions:
    """Read the options beside the source. Those on the part around it count too."""
    outer, inner = (
        {name: level[name] for name in PartOptions.model_fields if level.get(name) is not None}
        for level in (part, keys)
    )
    for name in outer.keys() & inner.keys():
        if outer[name] != inner[name]:
            raise InvalidRequestError(f"{param}: {name} is given twice; keep one.", param)
    if not (outer or inner):
        return NO_PART_OPTIONS
    validated(PartOptions, outer, param)
    return validated(PartOptions, outer | inner, path)


def _name(filename: object, source: str) -> str:
    if not isinstance(filename, str):
        address = _ADDRESS.match(source[:4096])
        filename = unquote(address[address.lastindex or 0].rpartition("/")[2]) if address else ""
    return filename[-MAX_NAME:]


def _mime(source: str) -> str:
    header = _DATA_HEADER.match(source[:256])
    return header[1].strip().lower() if header else ""
