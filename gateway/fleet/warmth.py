"""Which backends have lately seen a prompt's beginning or its media. No I/O."""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import msgspec

from gateway.chat.request import ChatRequest
from gateway.fit.facts import Probed

MAX_MARKS = 32_768
MAX_HOLDERS = 8
WARM_S = 900
_FIRST_PREFIX_BYTES = 1024
_TURNS = 4


Marks = tuple[list[bytes], list[str]]  # digests of text, and of media


@dataclass(frozen=True)
class Fingerprint:
    """Digests of a conversation's beginnings, each with the share of the text that it covers."""

    prefixes: list[tuple[bytes, float]]  # at doubling lengths
    turns: list[tuple[bytes, float]]  # where earlier requests of this conversation ended
    whole: bytes
    media: frozenset[str]

    def marks(self, sent: set[str]) -> Marks:
        """What a backend's caches hold once it has had this request, with the media `sent`."""
        return [*(digest for digest, _ in self.prefixes), self.whole], list(sent)


@dataclass(slots=True)
class Warm:
    text_share: float = 0
    media: set[str] = field(default_factory=set)
    home: bool = False  # it has this conversation's last turn, or its media


def fingerprint(request: ChatRequest, probed: Sequence[Probed]) -> Fingerprint:
    media: dict[int, list[str]] = {}
    for entry in probed:
        media.setdefault(entry.part.message, []).append(entry.part.stored.digest)
    text, ends = bytearray(msgspec.json.encode(request.fields.get("tools"))), []
    for at, message in enumerate(request.messages):
        if message["role"] == "assistant" and at:
            ends.append(len(text))
        # Media first, as in the template. Clients do not all send reasoning back.
        said = message["role"], media.get(at), message.get("content"), message.get("tool_calls")
        text += msgspec.json.encode(said)
    ends, total = ends[-_TURNS:], len(text)
    cuts = [_FIRST_PREFIX_BYTES << n for n in range((total // _FIRST_PREFIX_BYTES).bit_length())]
    running, digests, done = hashlib.sha256(), {}, 0
    for end in sorted({*cuts, *ends, total}):
        running.update(memoryview(text)[done:end])
        digests[end], done = running.digest()[:12], end
    return Fingerprint(
        prefixes=[(digests[end], end / total) for end in cuts],
        turns=[(digests[end], end / total) for end in ends],
        whole=digests[total],
        media=frozenset(entry.part.stored.digest for entry in probed),
    )


class Warmth:
    def __init__(self) -> None:
        self._marks: OrderedDict[bytes | str, dict[Hashable, float]] = OrderedDict()

    def remember(self, marks: Marks, holder: Hashable, now: float) -> None:
        every: list[bytes | str] = [*marks[0], *marks[1]]
        for mark in every:
            holders = self._marks.setdefault(mark, {})
            self._marks.move_to_end(mark)
            holders.pop(holder, None)
            holders[holder] = now
            if len(holders) > MAX_HOLDERS:
                del holders[next(iter(holders))]
        while len(self._marks) > MAX_MARKS:
            self._marks.popitem(last=False)

    def look_up(self, seen: Fingerprint, now: float) -> dict[Hashable, Warm]:
        found: dict[Hashable, Warm] = {}

        def holding(mark: bytes | str) -> list[Warm]:
            holders = self._marks.get(mark, {}).items()
            return [found.setdefault(who, Warm()) for who, at in holders if now - at < WARM_S]

        for digest, share in (*seen.prefixes, *seen.turns):
            for warm in holding(digest):
                warm.text_share = max(warm.text_share, share)
        for warm in next(filter(None, (holding(digest) for digest, _ in seen.turns[::-1])), []):
            warm.home = True
        for content in seen.media:
            for warm in holding(content):
                warm.media.add(content)
                warm.home = True
        return found
