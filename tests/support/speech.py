"""Speech that a stand-in can really transcribe: word n is a tone of 200 + 20n Hz."""

import asyncio
import io
from functools import cache

import av
import numpy as np

from tests.support import media
from tests.support.stand_in import StandIn

RATE = 16000
WORD_S, PAUSE_S = 1.4, 0.6


def spoken(count, first=0):
    clock = np.arange(round(WORD_S * RATE)) / RATE
    pause = np.zeros(round(PAUSE_S * RATE))
    tones = (0.3 * np.sin(2 * np.pi * (200 + 20 * n) * clock) for n in range(first, first + count))
    return np.concatenate([piece for tone in tones for piece in (tone, pause)])


@cache
def talk(count, first=0):
    """Two seconds a word."""
    return media.wav(spoken(count, first))


@cache
def filmed_talk(count, first=0, delay_s=0):
    out = io.BytesIO()
    with av.open(out, "w", "matroska") as muxer:
        picture = muxer.add_stream("libx264", 1, width=160, height=90)
        sound = muxer.add_stream("flac", RATE, layout="mono")
        for number in range(2 * count + delay_s):
            muxer.mux(picture.encode(av.VideoFrame.from_image(media.card(160, 90, number))))
        muxer.mux(picture.encode())
        media.add_sound(muxer, sound, spoken(count, first), delay_s)
    return out.getvalue()


def words(count, first=0):
    return " ".join(f"w{n}" for n in range(first, first + count))


def words_in(samples):
    """A word that was cut in two comes out twice."""
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.05
    edges = np.flatnonzero(np.diff(loud, prepend=False, append=False)) * 160
    pitches = (media.pitch(samples[start:end]) for start, end in edges.reshape(-1, 2))
    return " ".join(f"w{round((pitch - 200) / 20)}" for pitch in pitches)


class Listener(StandIn):
    def __init__(self, **options):
        super().__init__(**options)
        self.heard = []  # the text of each piece that it transcribed
        self.delay_s = lambda text: 0
        self.most_at_once = 0

    async def _reply(self, request, body, prompt_tokens):
        if is_transcription(body):
            text = words_in(self.seen[0].samples)
            self.most_at_once = max(self.most_at_once, self.running)
            await asyncio.sleep(self.delay_s(text))
            self.heard.append(text)
            body = body | {"vllm_xargs": {"reply": text}}
        return await super()._reply(request, body, prompt_tokens)


def is_transcription(body):
    parts = body["messages"][0]["content"]
    return isinstance(parts, list) and any("Transcribe this" in p.get("text", "") for p in parts)
