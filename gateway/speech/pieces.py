"""Cut a sound at its pauses, and word the chat request that transcribes each piece. No I/O."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from gateway.chat.decode import build_request
from gateway.chat.request import QUOTED, ChatRequest, Json, MediaPart, Stored
from gateway.fit.audio import cut_at_pauses
from gateway.fit.facts import LOUDNESS_HOP, AudioFacts
from gateway.models.base import SAMPLE_RATE

INSTRUCTION = "Transcribe this audio. Reply with only the words that are spoken."
MAX_HINT_CHARS = 4096
# Several times the fastest speech, so that only a model that repeats itself is cut off.
LEAST_TOKENS, TOKENS_PER_S = 256, 25
_SILENT_LEVEL = 2  # under -72 dBFS throughout


@dataclass(frozen=True)
class Dictation:
    """What a client may say about a transcription."""

    model: str | None
    language: str = ""
    context: str = ""
    temperature: float = 0


def pieces_of(sound: AudioFacts, longest_s: float) -> list[AudioFacts]:
    """Silent ones are left out, since speech models make words up for them."""
    if sound.silent:
        return []
    longest = max(1, math.floor(longest_s * SAMPLE_RATE))
    cuts = cut_at_pauses(sound, longest, slots=sound.samples)
    return [
        AudioFacts(sound.file, end - first, silent=False, first=first)
        for first, end in pairwise([0, *cuts, sound.samples])
        if max(sound.loudness[first // LOUDNESS_HOP : end // LOUDNESS_HOP], default=math.inf)
        > _SILENT_LEVEL
    ]


def request_for(piece: AudioFacts, dictation: Dictation, param: str) -> ChatRequest:
    hints = []
    if dictation.language:
        hints.append(f"The speech is in this language: {dictation.language}")
    if dictation.context:
        hints.append(
            f"For spelling only, here is some context. Do not repeat it: {dictation.context}"
        )
    content: list[Json] = [{}, {"type": "text", "text": INSTRUCTION}]
    content += [{"type": "text", "text": f"\n{hint}", QUOTED: True} for hint in hints]
    fields: Json = {
        "model": dictation.model,
        "enable_thinking": False,
        "max_tokens": LEAST_TOKENS + math.ceil(TOKENS_PER_S * piece.duration_s),
        "temperature": dictation.temperature,
    }
    # A digest of its own, or the router would keep every piece on the first one's backend.
    file = Stored(piece.file.path, f"{piece.file.digest}+{piece.first}")
    part = MediaPart(0, 0, "audio", file, old=False, label=param)
    messages = [{"role": "user", "content": content}]
    request = build_request(fields, messages, [part], [], 64 * MAX_HINT_CHARS)
    return replace(request, task="transcription")
