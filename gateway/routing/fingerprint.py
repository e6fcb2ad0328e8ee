"""Hash a prompt's prefixes and media, and find where they end in a plan's tokens. No I/O.

The text is hashed once for a request. A plan may thin or omit media, which changes all that
follows, so each key also holds the tokens of the media that it covers. A focus changes a video's
frames and perhaps not its tokens, so keys hold its caption too, which names the times.
"""

import hashlib
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from msgspec.json import encode

from gateway.core.request import Media, Request, Text, ToolCall
from gateway.families.template import template_tools
from gateway.media.types import ProbedMedia
from gateway.planning.plan import Plan

KEY_BYTES = 16
_DIGEST_BYTES = 12
_LEAST_STEP_BYTES = 1024
_STEPS_PER_DOUBLING = 16  # so the end of a long shared prefix is found to within 6%
_TURNS, _MEDIA = 4, 16  # of the latest, whose ends are hashed


class Cut(NamedTuple):
    """A place in a request's text, with the digest of all that precedes it."""

    digest: bytes
    text_share: float
    media: int  # how many media parts precede it
    own: bool  # it ends a turn or a media part, and so marks this conversation or file


class MediaMark(NamedTuple):
    """A media part's identity, and its place in the text."""

    param: str
    digest: str  # of its bytes, and of the options that choose from them
    text_share: float


@dataclass(frozen=True)
class Fingerprint:
    """A request's cuts and media, each in the order of the prompt."""

    cuts: list[Cut]
    media: list[MediaMark]


class Prefix(NamedTuple):
    """A prefix of one plan's prompt."""

    key: bytes
    text_tokens: float  # estimated
    media_tokens: int
    own: bool


class EncoderInput(NamedTuple):
    """The pictures and sound that one plan sends for a media part."""

    key: str
    tokens: int
    end: float  # in the prompt's tokens


@dataclass(frozen=True)
class PlannedPrompt:
    """What a backend's caches could hold of one plan. The last prefix is the whole prompt."""

    prefixes: list[Prefix]
    inputs: list[EncoderInput]

    def lengths(self, counted: int = 0) -> list[int]:
        """Return each prefix's tokens, scaled to the backend's count of the prompt if given."""
        whole, scale = self.prefixes[-1], 1.0
        if counted:
            scale = max(0, counted - whole.media_tokens) / whole.text_tokens
        return [round(each.media_tokens + each.text_tokens * scale) for each in self.prefixes]


def fingerprint(request: Request, probed: Sequence[ProbedMedia], scope: str = "") -> Fingerprint:
    """Hash a request at growing lengths, and at the ends of its latest turns and media.

    No digest is the same in another cache `scope`, so a plan shows nothing of another key's.
    """
    salt = encode(request.extra.get("cache_salt")) + scope.encode()
    stored = {entry.part.param: entry.part for entry in probed}
    text = bytearray(salt)
    turn_ends, media, system_end = [], [], 0
    for at, message in enumerate(request.messages):
        if message.role != "system" and not system_end:
            # Nemotron's template lists the tools after the system text.
            text += encode(request.tools and template_tools(request.tools))
            system_end = len(text)
        if message.role == "assistant" and at:
            turn_ends.append(len(text))
        text += encode(message.role)
        # Reasoning is left out, since clients do not all send it back.
        for part in message.content:
            if isinstance(part, Text):
                text += encode(part.text)
            elif part.param in stored:
                digest = _media_digest(stored[part.param], request, salt)
                text += digest
                media.append((part.param, digest.hex(), len(text)))
        for call in message.parts:
            if isinstance(call, ToolCall):
                text += encode((call.name, call.arguments))

    total, media_ends = len(text), [end for _, _, end in media]
    own = {*turn_ends[-_TURNS:], *media_ends[-_MEDIA:]}
    hasher, cuts, done = hashlib.sha256(), [], 0
    for end in sorted({*_growing_lengths(total), *own, system_end or total, total}):
        hasher.update(memoryview(text)[done:end])
        digest, done = hasher.digest()[:_DIGEST_BYTES], end
        cuts.append(Cut(digest, end / total, bisect_right(media_ends, end), end in own))
    return Fingerprint(cuts, [MediaMark(param, name, end / total) for param, name, end in media])


def _growing_lengths(total: int) -> Iterator[int]:
    """Yield lengths under `total`. They are the same for every text, and logarithmic in number."""
    end = step = _LEAST_STEP_BYTES
    while end < total:
        yield end
        if end == 2 * step * _STEPS_PER_DOUBLING:
            step *= 2
        end += step


def _media_digest(part: Media, request: Request, salt: bytes) -> bytes:
    """Hash a file with its options, since another clip or page of it is another input."""
    defaults = request.options.model_dump_json(include={"video", "audio", "document"})
    named = part.stored.digest + part.options.model_dump_json() + defaults
    return hashlib.sha256(salt + named.encode()).digest()[:_DIGEST_BYTES]


def locate(hashed: Fingerprint, plan: Plan) -> PlannedPrompt:
    """Place a request's cuts and media in the tokens of one of its plans."""
    sent, encoded = defaultdict[str, int](int), defaultdict[str, int](int)
    captions = defaultdict[str, int](int)
    for planned in plan.parts:
        captions[planned.part.param] += zlib.crc32(planned.caption.encode())  # 0 for none
        sent[planned.part.param] += planned.tokens
        encoded[planned.part.param] += planned.tokens * (planned.kind != "text")
    totals = [0, *accumulate(sent[mark.param] for mark in hashed.media)]
    variants = [0, *accumulate(sent[mark.param] + captions[mark.param] for mark in hashed.media)]
    text = plan.prompt_tokens - totals[-1]
    prefixes = [
        Prefix(
            cut.digest + (variants[cut.media] % 2**32).to_bytes(KEY_BYTES - _DIGEST_BYTES),
            text * cut.text_share,
            totals[cut.media],
            cut.own,
        )
        for cut in hashed.cuts
    ]
    inputs = [
        EncoderInput(
            f"{mark.digest}-{tokens + captions[mark.param]}", tokens, text * mark.text_share + total
        )
        for mark, total in zip(hashed.media, totals[1:], strict=True)
        if (tokens := encoded[mark.param])
    ]
    return PlannedPrompt(prefixes, inputs)
