"""Turn a payload into SmolVLM2's prompt and pictures, with transcripts in place of audio."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import av
import numpy as np
import pybase64
import soundfile
from numpy.typing import NDArray
from PIL import Image

from gateway.core.request import Json

Transcribe = Callable[[NDArray[np.float32]], str]


@dataclass
class Prompt:
    """A conversation as (role, segments) turns. A segment is text, or None for the next picture."""

    turns: list[tuple[str, list[str | None]]] = field(default_factory=list)
    pictures: list[Image.Image] = field(default_factory=list)
    transcripts: list[str] = field(default_factory=list)  # of the last turn's audio


def build_prompt(payload: Json, transcribe: Transcribe) -> Prompt:
    """Build the prompt from a chat payload, calling `transcribe` on each audio part."""
    prompt = Prompt()
    times_ms = payload.get("media_io_kwargs", {}).get("video", {}).get("frames_indices", [])
    for message in payload["messages"]:
        content = message.get("content") or ""
        media: list[str | None] = []
        texts, prompt.transcripts = [], []
        for part in [content] if isinstance(content, str) else content:
            if isinstance(part, str):
                texts.append(part)
            elif part["type"] == "image_url":
                prompt.pictures.append(Image.open(io.BytesIO(_decode_data_url(part)[0])))
                media.append(None)
            elif part["type"] == "video_url":
                media += _add_video(list(_frames(part, times_ms)), prompt)
            elif part["type"] == "audio_url":
                prompt.transcripts.append(transcribe(_read_wav(_decode_data_url(part)[0])))
                media.append(f'Transcript of the audio: "{prompt.transcripts[-1]}"\n\n')
            else:
                texts.append(str(part.get("text", "")))
        # Media first, as the model was trained and as Omni's template does.
        prompt.turns.append((message["role"], [*media, "\n".join(texts)]))
    return prompt


def _add_video(frames: list[tuple[float, Image.Image]], prompt: Prompt) -> list[str | None]:
    """Add the frames to the prompt's pictures, and return the segments that label them."""
    segments: list[str | None] = [f"Here are {len(frames)} frames of a video."]
    for time_s, picture in frames:
        minutes, seconds = divmod(int(time_s), 60)
        segments += [f"\nFrame from {minutes:02}:{seconds:02}:", None]
        prompt.pictures.append(picture)
    return [*segments, "\n\n"]


def _frames(part: Json, times_ms: list[int]) -> Iterator[tuple[float, Image.Image]]:
    """Yield each frame of a JPEG sequence or an MP4, with its time in seconds."""
    items = _decode_data_url(part)
    if items[0].startswith(b"\xff\xd8"):
        for time_ms, jpeg in zip(times_ms, items, strict=True):
            yield time_ms / 1000, Image.open(io.BytesIO(jpeg))
        return
    with av.open(io.BytesIO(items[0]), "r") as container:
        for frame in container.decode(video=0):
            yield frame.time, Image.fromarray(frame.to_ndarray(format="rgb24"))


def _decode_data_url(part: Json) -> list[bytes]:
    _, *encoded = part[part["type"]]["url"].path.read_bytes().split(b",")
    return [pybase64.b64decode(item) for item in encoded]


def _read_wav(wav: bytes) -> NDArray[np.float32]:
    samples: NDArray[np.float32] = soundfile.read(io.BytesIO(wav), dtype="float32")[0]
    return samples
