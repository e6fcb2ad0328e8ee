"""English speech whose word times are known by construction, from espeak-ng's library."""

import ctypes
import ctypes.util
import io
import re
import wave
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from statistics import median

import av
import numpy as np

from tests.support.speech import is_transcription
from tests.support.stand_in import StandIn

RATE = 16000
VOICES = ("en-us", "en", "en-us+f3", "en-gb-x-rp+m3")
SENTENCES = (
    "Good morning, everyone, and thank you for coming at such short notice.",
    "In 2014 we paid $4,500 for the caf\u00e9\u2019s well-known copper roof.",
    "Maria says that the survey won't be ready before 3:30 on Thursday.",
    "Sales rose by 12% last quarter, although shipping remains slow.",
    "Could somebody please check whether the projector still works?",
    "The second option is cheaper, but it needs 250 more hours of testing.",
    "Dr. Jones asked us to postpone the decision until she returns.",
    "Nobody objected, so we will meet again next week in the library.",
)
_WORD, _END, _PHONEME = 1, 5, 7
_SYNCHRONOUS, _UTF8, _RATE_PARAMETER = 2, 1, 1


@dataclass
class Speech:
    samples: np.ndarray
    words: list[str]
    times: list[tuple[float | None, float | None]]  # None where two words were said as one

    @property
    def text(self):
        return " ".join(self.words)

    @property
    def duration_s(self):
        return len(self.samples) / RATE

    @property
    def pcm(self):
        return _pcm(self.samples)

    @property
    def wav(self):
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            writer.writeframes(self.pcm)
        return file.getvalue()

    def between(self, start_s, end_s):
        """Return the words that start in this stretch."""
        words, at_s = [], 0
        for word, (known_s, _) in zip(self.words, self.times, strict=True):
            at_s = at_s if known_s is None else known_s + 0.05
            words += [word] * (start_s <= at_s < end_s)
        return words

    def errors_s(self, found):
        """Return how far each known start, and each known end, is from the one that was found."""
        pairs = list(zip(self.times, found, strict=True))
        return [
            [abs(got[edge] - true[edge]) for true, got in pairs if true[edge] is not None]
            for edge in (0, 1)
        ]

    def median_errors_s(self, found):
        return [median(errors) for errors in self.errors_s(found)]


class Transcriber(StandIn):
    """Writes the words of whichever piece of `speech` it is sent."""

    speech = None

    async def _reply(self, request, body, prompt_tokens):
        if is_transcription(body):
            samples = self.seen[0].samples
            start_s = self.speech.pcm.index(_pcm(samples)) / 2 / RATE
            words = self.speech.between(start_s, start_s + len(samples) / RATE)
            body = body | {"vllm_xargs": {"reply": " ".join(words)}}
        return await super()._reply(request, body, prompt_tokens)


def _pcm(samples):
    return np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1).astype("<i2").tobytes()


def meeting(sentences=SENTENCES, voices=VOICES):
    """Voices take turns at their own speeds, with pauses of up to two seconds."""
    parts = []
    for turn, sentence in enumerate(sentences):
        voice, speed = voices[turn % len(voices)], (160, 190, 140)[turn % 3]
        parts += [pause((0.4, 0.25, 2)[turn % 3]), connected(sentence, voice, speed)]
    return joined([*parts, pause(0.5)])


def pause(seconds):
    return Speech(np.zeros(round(seconds * RATE)), [], [])


def joined(speeches):
    words, times, start_s = [], [], 0
    for speech in speeches:
        words += speech.words
        times += [tuple(t if t is None else t + start_s for t in pair) for pair in speech.times]
        start_s += speech.duration_s
    return Speech(np.concatenate([speech.samples for speech in speeches]), words, times)


def noisy(speech, snr_db, seed=0):
    """Add white noise, this far below the level of the speech without its pauses."""
    level = np.sqrt(np.mean(speech.samples[np.abs(speech.samples) > 1e-3] ** 2))
    noise = np.random.default_rng(seed).normal(0, level / 10 ** (snr_db / 20), len(speech.samples))
    return Speech(np.clip(speech.samples + noise, -1, 1), speech.words, speech.times)


def tune(seconds, seed=0):
    """Struck chords, about as loud as a voice."""
    random, beat = np.random.default_rng(seed), round(0.4 * RATE)
    time, sound = np.arange(round(seconds * RATE)) / RATE, np.zeros(round(seconds * RATE))
    for first in range(0, len(sound), beat):
        since = time[: len(sound) - first]
        pitches = 220 * 2 ** (random.choice([-5, 0, 2, 4, 7, 9, 12], 3) / 12)
        chord = sum(np.sin(2 * np.pi * hz * n * since) / n**2 for hz in pitches for n in (1, 2, 3))
        sound[first:] += chord * np.exp(-2 * since)
    return Speech(0.06 * sound / sound.std(), [], [])


def word_by_word(text, voice=VOICES[0], seed=0):
    """Say each word alone, cut it to its sound, and join them with pauses of up to 0.3 s."""
    random, parts = np.random.default_rng(seed), []
    for word in text.split():
        samples, _ = _synthesise(word, voice, 160)
        first, last = np.flatnonzero(np.abs(samples) > 0.005)[[0, -1]]
        parts.append(Speech(samples[first:last], [word], [(0, (last - first) / RATE)]))
        parts.append(pause(random.uniform(0.03, 0.3)))
    return joined(parts)


def connected(text, voice=VOICES[0], words_a_minute=160):
    """Say the text as a whole. The times are those that the synthesiser reports."""
    samples, events = _synthesise(text, voice, words_a_minute)
    offsets = [match.start() for match in re.finditer(r"\S+", text)]
    starts, ends, word, sounding = {}, {}, 0, False
    for kind, position, time_s, name in events:
        if sounding and kind in (_PHONEME, _END):
            ends[sounding[0]], sounding = time_s, False
        if kind == _WORD:
            word = max(word, bisect_right(offsets, position - 1) - 1)
        elif kind == _PHONEME and not name.startswith(b"_"):
            starts.setdefault(word, time_s)
            sounding = (word,)
    count = len(offsets)
    times = [
        (starts.get(n), ends.get(n) if n + 1 in starts or n + 1 == count else None)
        for n in range(count)
    ]
    return Speech(samples, text.split(), times)


class _Event(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("identifier", ctypes.c_uint),
        ("text_position", ctypes.c_int),
        ("length", ctypes.c_int),
        ("audio_ms", ctypes.c_int),
        ("sample", ctypes.c_int),
        ("user_data", ctypes.c_void_p),
        ("name", ctypes.c_char * 8),
    )


_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(_Event)
)


@cache
def _espeak():
    path = ctypes.util.find_library("espeak-ng")
    if not path:
        raise RuntimeError("The speech comes from espeak-ng. Install it: apt install espeak-ng")
    library = ctypes.CDLL(path)
    return library, library.espeak_Initialize(_SYNCHRONOUS, 0, None, 1)  # 1: report phonemes


def _synthesise(text, voice, words_a_minute):
    library, rate = _espeak()
    blocks, events = [], []

    @_Callback
    def collect(samples, count, reported):
        blocks.append(ctypes.string_at(samples, 2 * count))
        for event in reported:
            if not event.type:
                break
            events.append((event.type, event.text_position, event.audio_ms / 1000, event.name))
        return 0

    library.espeak_SetSynthCallback(collect)
    if library.espeak_SetVoiceByName(voice.encode()):
        raise RuntimeError(f"espeak-ng has no voice {voice}")
    library.espeak_SetParameter(_RATE_PARAMETER, words_a_minute, 0)
    data = text.encode()
    library.espeak_Synth(data, ctypes.c_size_t(len(data) + 1), 0, 0, 0, _UTF8, None, None)
    frame = av.AudioFrame.from_ndarray(np.frombuffer(b"".join(blocks), "<i2")[None], "s16", "mono")
    frame.sample_rate = rate
    resampler = av.AudioResampler("flt", "mono", RATE)
    frames = resampler.resample(frame) + resampler.resample(None)
    return np.concatenate([each.to_ndarray()[0] for each in frames]).astype(float), events
