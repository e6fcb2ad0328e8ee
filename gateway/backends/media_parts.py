"""Find a payload's media, and rewrite it for a server that takes only images and `input_audio`."""

import mmap
from collections.abc import Iterator
from itertools import pairwise

from gateway.backends.base import FRAME_TIMES, Attachment
from gateway.backends.errors import own_refusal
from gateway.core.request import Json

FRAMES_AS_IMAGES = 32  # each costs a whole image's tokens, and providers limit their number
_JPEG = "data:image/jpeg;base64,"


def is_listed(message: Json) -> bool:
    return isinstance(message["content"], list)


def media_parts(payload: Json) -> Iterator[Json]:
    lists = (content for m in payload["messages"] if isinstance(content := m["content"], list))
    return (part for content in lists for part in content if part["type"] != "text")


def without_media(payload: Json) -> Json:
    if not any(media_parts(payload)):
        return payload
    messages = [
        m | {"content": [p for p in m["content"] if p["type"] == "text"]} if is_listed(m) else m
        for m in payload["messages"]
    ]
    return payload | {"messages": messages}


def frame_label(time_ms: int) -> Json:
    """Return the text that goes before a video's frame, when that is sent as an image."""
    return {"type": "text", "text": f"[Video frame at {time_ms / 1000:.2f} s]"}


def with_openai_media(payload: Json, *, takes_video: bool = False) -> Json:
    """Return the payload with sound as `input_audio`, and frame sequences as timed images.

    This searches the attachments' files, and so blocks. Their bytes stay on disk.
    """

    def rewritten(message: Json) -> Json:
        parts = [new for old in message["content"] for new in _parts(old, takes_video)]
        return message | {"content": parts}

    return payload | {
        "messages": [rewritten(m) if is_listed(m) else m for m in payload["messages"]]
    }


def base64_of(part: Json) -> Attachment:
    """Return the bare base64 of a part that `with_openai_media` wrote."""
    keys = part[part["type"]]
    attachment: Attachment = keys.get("url") or keys["data"]
    return Attachment(attachment.path, span=attachment.span)


def _parts(part: Json, takes_video: bool) -> list[Json]:
    if (kind := part["type"]) == "text":
        return [part]
    keys = part[kind]
    if kind == "video_url" and FRAME_TIMES not in keys:
        if takes_video:
            return [part]
        raise own_refusal("This backend takes video only as images. Remove video_as_images.")
    path = keys["url"].path
    header, spans = _split_data_url(keys["url"])
    if kind == "image_url":
        return [part | {kind: keys | {"url": Attachment(path, span=spans[0], prefix=header)}}]
    if kind == "audio_url":
        sound = {"data": Attachment(path, span=spans[0]), "format": "wav"}
        return [{"type": "input_audio", "input_audio": sound}]
    parts = []
    for time_ms, span in zip(keys[FRAME_TIMES], spans, strict=True):
        frame = {"url": Attachment(path, span=span, prefix=_JPEG)}
        parts += [frame_label(time_ms), {"type": "image_url", "image_url": frame}]
    return parts


def _split_data_url(attachment: Attachment) -> tuple[str, list[range]]:
    """Return a data URL's header, and where each of its comma-separated items lies."""
    with (
        attachment.path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as url,
    ):
        commas = [url.find(b",")]
        while (found := url.find(b",", commas[-1] + 1)) >= 0:
            commas.append(found)
        spans = [range(comma + 1, end) for comma, end in pairwise([*commas, len(url)])]
        return url[: commas[0] + 1].decode(), spans
