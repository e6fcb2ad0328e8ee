"""Track what each backend's caches hold, and estimate a prompt's hit there. No I/O.

vLLM has two caches that save prefill. The prefix cache reuses whole blocks from a prompt's start.
The encoder cache keeps the embeddings of the latest media, wherever in a prompt they stood.
"""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.planning.capabilities import CacheSizes
from gateway.routing.fingerprint import PlannedPrompt, Prefix

MAX_HASHES = 32_768
MAX_HOLDERS = 8
MAX_ENCODER_INPUTS = 1024  # for each backend
AFFINITY_TTL_S = 900
ENCODER_SHARE = 0.5  # of a media token's cost


class BackendCaches(NamedTuple):
    """One backend's caches at this moment."""

    epoch: Hashable  # a restart replaces it, which invalidates all its entries at once
    sizes: CacheSizes
    tokens_sent: float  # all the prompt tokens that it has had to prefill for this process


@dataclass(frozen=True)
class CacheEntries:
    """Changes to a backend's caches, as the tokens under each key. 0 removes an entry."""

    prefixes: dict[bytes, int] = field(default_factory=dict)
    inputs: dict[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.prefixes or self.inputs)


NO_ENTRIES = CacheEntries()  # shared, and so never added to


class CacheHit(NamedTuple):
    """How much of a prompt one backend is expected to have cached."""

    block_tokens: int = 0  # in the prefix cache, as the backend counts them
    own: bool = False  # it comes from this conversation or its media, and not a shared beginning
    end: float = 0  # of those blocks, in the plan's estimated tokens
    encoded_tokens: float = 0  # of media after them, that the encoder cache holds
    reencoded_tokens: float = 0  # of media in them, whose rest needs all of it encoded again

    @property
    def warm_tokens(self) -> float:
        return self.block_tokens + self.encoded_tokens * ENCODER_SHARE

    @property
    def saved_tokens(self) -> float:
        """How much less there is to prefill than the plan estimates."""
        return self.end + (self.encoded_tokens - self.reencoded_tokens) * ENCODER_SHARE


class Holding(NamedTuple):
    """One backend's copy of a prefix."""

    tokens: int
    at: float
    tokens_sent: float  # the backend's count at that time

    def lasts(self, caches: BackendCaches, now: float) -> bool:
        """Whether it is recent, and later prompts have not filled the whole cache."""
        later_tokens = caches.tokens_sent - self.tokens_sent
        return now - self.at < AFFINITY_TTL_S and later_tokens < caches.sizes.kv_tokens


Matches = Sequence[tuple[Prefix, Holding]]


class EncoderCache:
    """The media that one backend encoded last, as far as its encoder cache has room."""

    def __init__(self) -> None:
        self._inputs: OrderedDict[str, tuple[int, float]] = OrderedDict()  # tokens, and when
        self._tokens = 0
        self.used_at = 0.0

    def has_any(self, keys: set[str]) -> bool:
        return not self._inputs.keys().isdisjoint(keys)

    def holds(self, key: str, now: float) -> bool:
        return key in self._inputs and now - self._inputs[key][1] < AFFINITY_TTL_S

    def put(self, key: str, tokens: int, capacity: int, now: float) -> None:
        """Make this the latest input, or remove it if `tokens` is 0."""
        self._tokens += tokens - self._inputs.pop(key, (0, 0))[0]
        self.used_at = max(self.used_at, now)
        if tokens:
            self._inputs[key] = tokens, now
        # vLLM makes room for its largest input, so the latest always stays.
        while len(self._inputs) > (1 if self._tokens > capacity else MAX_ENCODER_INPUTS):
            self._tokens -= self._inputs.popitem(last=False)[1][0]


class CacheIndex:
    """An LRU map from prefixes to the backends that hold them, and each one's encoder cache."""

    def __init__(self) -> None:
        self._prefixes: OrderedDict[bytes, dict[Hashable, Holding]] = OrderedDict()
        self._encoders: dict[Hashable, EncoderCache] = {}

    def update(self, entries: CacheEntries, caches: BackendCaches, now: float) -> CacheEntries:
        """Apply changes to one backend's caches. Return those that would remove what is new."""
        undo = CacheEntries()
        for key, tokens in entries.prefixes.items():
            holders = self._prefixes.pop(key, {})
            before = holders.pop(caches.epoch, None)
            if not (before and before.lasts(caches, now)):
                undo.prefixes[key] = 0
            if tokens:
                holders[caches.epoch] = Holding(tokens, now, caches.tokens_sent)
            if len(holders) > MAX_HOLDERS:
                del holders[next(iter(holders))]
            if holders:
                self._prefixes[key] = holders
        while len(self._prefixes) > MAX_HASHES:
            self._prefixes.popitem(last=False)
        for name, tokens in entries.inputs.items():
            encoder = self._encoders.get(caches.epoch) or self._add_encoder(caches.epoch, now)
            if not encoder.holds(name, now):
                undo.inputs[name] = 0
            encoder.put(name, tokens, caches.sizes.encoder_tokens, now)
        return undo

    def matches(self, prompt: PlannedPrompt) -> Mapping[Hashable, Matches]:
        """Return the epoch of each backend that has some of a prompt, with the prefixes it has."""
        found: dict[Hashable, list[tuple[Prefix, Holding]]] = {}
        if keys := {each.key for each in prompt.inputs}:
            found = {epoch: [] for epoch, cache in self._encoders.items() if cache.has_any(keys)}
        for prefix in prompt.prefixes:
            for epoch, holding in self._prefixes.get(prefix.key, {}).items():
                found.setdefault(epoch, []).append((prefix, holding))
        return found

    def hit(
        self, prompt: PlannedPrompt, matches: Matches, caches: BackendCaches, now: float
    ) -> CacheHit:
        """Return what one backend's caches would save of a prompt, given its `matches`."""
        block_tokens, own, end = _prefix_hit(matches, caches, now)
        encoder, encoded, reencoded = self._encoders.get(caches.epoch), 0.0, 0.0
        for each in prompt.inputs:
            if (unread := min(each.tokens, each.end - end)) <= 0:
                continue
            if encoder and encoder.holds(each.key, now):
                encoded += unread
            else:
                reencoded += each.tokens - unread
        return CacheHit(block_tokens, own or encoded > 0, end, encoded, reencoded)

    def _add_encoder(self, epoch: Hashable, now: float) -> EncoderCache:
        """Start a new backend's encoder cache, and drop those that have long been unused."""
        self._encoders = {
            key: each for key, each in self._encoders.items() if now - each.used_at < AFFINITY_TTL_S
        }
        return self._encoders.setdefault(epoch, EncoderCache())


def _prefix_hit(matches: Matches, caches: BackendCaches, now: float) -> tuple[int, bool, float]:
    """Return the longest hit in whole blocks, whether it is `own`, and its estimated end."""
    best, block = (0, False, 0.0), caches.sizes.block_tokens
    for prefix, holding in matches:
        # A prompt's last token is always computed.
        if block and holding.tokens > block and holding.lasts(caches, now):
            tokens = (holding.tokens - 1) // block * block
            estimated = (prefix.text_tokens + prefix.media_tokens) * tokens / holding.tokens
            best = max(best, (tokens, prefix.own, estimated))
    return best


def prefix_entries(prompt: PlannedPrompt, sizes: CacheSizes, counted: int = 0) -> dict[bytes, int]:
    """Return the prefixes to remember, with their tokens.

    Given the backend's count of the prompt, these also correct the ones chosen by our estimate.
    """
    if not (block := sizes.block_tokens):
        return {}
    lengths = prompt.lengths()
    chosen = _worth_remembering(prompt, lengths, block)
    if counted:
        lengths = prompt.lengths(counted)
        chosen |= _worth_remembering(prompt, lengths, block)
    return {prompt.prefixes[at].key: lengths[at] for at in chosen}


def _worth_remembering(prompt: PlannedPrompt, lengths: list[int], block: int) -> set[int]:
    """Return the indices of the first prefix past each block, the `own` ones and the last."""
    chosen, full_blocks = set(), 0
    for at, (prefix, tokens) in enumerate(zip(prompt.prefixes, lengths, strict=True)):
        before, full_blocks = full_blocks, (tokens - 1) // block
        if tokens > block and (full_blocks > before or prefix.own or at == len(lengths) - 1):
            chosen.add(at)
    return chosen


def entries_for(prompt: PlannedPrompt, hit: CacheHit, sizes: CacheSizes) -> CacheEntries:
    """Return what prefilling a prompt caches. Media inside the prefix hit is not encoded."""
    inputs = {each.key: each.tokens for each in prompt.inputs if each.end > hit.end}
    return CacheEntries(prefix_entries(prompt, sizes), inputs)


def affinity_tokens(hits: Sequence[CacheHit]) -> float:
    """Return the warm tokens of the hit that is worth staying for, or 0 if there is none.

    It must be the conversation's own, and save more than a beginning that another backend has too.
    """
    if not (own := [hit.warm_tokens for hit in hits if hit.own]):
        return 0
    shared = max((hit.warm_tokens for hit in hits if not hit.own), default=0)
    return max(own) if max(own) > shared else 0
