"""Track which backends have recently seen a prompt's prefix or its media. No I/O."""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import msgspec

from gateway.core.request import Request
from gateway.families.template import template_message, template_tools
from gateway.media.types import ProbedMedia

MAX_HASHES = 32_768
MAX_HOLDERS = 8
AFFINITY_TTL_S = 900
_FIRST_PREFIX_BYTES = 1024
_TURNS = 4


PrefixHashes = tuple[list[bytes], list[str]]  # digests of text, and of media


@dataclass(frozen=True)
class Fingerprint:
    """Digests of a conversation's prefixes, each with the share of the text that it covers."""

    prefixes: list[tuple[bytes, float]]  # at doubling lengths
    turns: list[tuple[bytes, float]]  # where earlier requests of this conversation ended
    full: bytes  # of all the text
    media: frozenset[str]

    def hashes(self, sent: set[str]) -> PrefixHashes:
        """Return what a backend's caches hold after this request, given the media `sent`."""
        return [*(digest for digest, _ in self.prefixes), self.full], list(sent)


@dataclass(slots=True)
class CacheHit:
    """How much of a request one backend is expected to have cached."""

    text_share: float = 0
    media: set[str] = field(default_factory=set)
    has_affinity: bool = False  # it has this conversation's last turn, or its media


def fingerprint(request: Request, probed: Sequence[ProbedMedia]) -> Fingerprint:
    """Hash a request's text at doubling lengths and at its latest turns, and list its media."""
    media: dict[int, list[str]] = {}
    for entry in probed:
        media.setdefault(entry.part.message, []).append(entry.part.stored.digest)
    text, ends = bytearray(msgspec.json.encode(request.tools and template_tools(request.tools))), []
    for at, message in enumerate(request.messages):
        if message.role == "assistant" and at:
            ends.append(len(text))
        # Media first, as in the template. Clients do not all send reasoning back.
        templated = template_message(message)
        turn = message.role, media.get(at), templated["content"], templated.get("tool_calls")
        text += msgspec.json.encode(turn)
    ends, total = ends[-_TURNS:], len(text)
    cuts = [_FIRST_PREFIX_BYTES << n for n in range((total // _FIRST_PREFIX_BYTES).bit_length())]
    hasher, digests, done = hashlib.sha256(), {}, 0
    for end in sorted({*cuts, *ends, total}):
        hasher.update(memoryview(text)[done:end])
        digests[end], done = hasher.digest()[:12], end
    return Fingerprint(
        prefixes=[(digests[end], end / total) for end in cuts],
        turns=[(digests[end], end / total) for end in ends],
        full=digests[total],
        media=frozenset(entry.part.stored.digest for entry in probed),
    )


class PrefixCacheIndex:
    """An LRU map from hashes to the backend caches that have seen them.

    A holder is an upstream's `cache_epoch`, so a restart invalidates all its entries at once.
    """

    def __init__(self) -> None:
        self._holders: OrderedDict[bytes | str, dict[Hashable, float]] = OrderedDict()

    def remember(self, hashes: PrefixHashes, holder: Hashable, now: float) -> None:
        """Record that `holder` was sent a request with these hashes."""
        keys: list[bytes | str] = [*hashes[0], *hashes[1]]
        for key in keys:
            holders = self._holders.setdefault(key, {})
            self._holders.move_to_end(key)
            holders.pop(holder, None)
            holders[holder] = now
            if len(holders) > MAX_HOLDERS:
                del holders[next(iter(holders))]
        while len(self._holders) > MAX_HASHES:
            self._holders.popitem(last=False)

    def look_up(self, prompt: Fingerprint, now: float) -> dict[Hashable, CacheHit]:
        """Return the expected cache hit for each holder that has seen any of the prompt."""
        found: dict[Hashable, CacheHit] = {}

        def hits_for(key: bytes | str) -> list[CacheHit]:
            holders = self._holders.get(key, {}).items()
            return [
                found.setdefault(holder, CacheHit())
                for holder, at in holders
                if now - at < AFFINITY_TTL_S
            ]

        for digest, share in (*prompt.prefixes, *prompt.turns):
            for hit in hits_for(digest):
                hit.text_share = max(hit.text_share, share)
        for hit in next(filter(None, (hits_for(digest) for digest, _ in prompt.turns[::-1])), []):
            hit.has_affinity = True
        for content in prompt.media:
            for hit in hits_for(content):
                hit.media.add(content)
                hit.has_affinity = True
        return found
