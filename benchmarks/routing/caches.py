"""Models of vLLM's prefix cache for a hybrid model, and of its encoder cache.

They follow vLLM 0.20's `align` mode, and share no code with the router's estimate of them.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

BLOCK_TOKENS = 4176


@dataclass(frozen=True)
class Prompt:
    """One turn's prompt. It begins with a video, or with a system text that others share."""

    conversation: int
    tokens: int
    video_tokens: int = 0
    system: int = 0  # which of the shared texts
    system_tokens: int = 0

    def block(self, number: int) -> Hashable:
        """Return what stands for the hash of the prompt up to the end of a block, from 1."""
        if number * BLOCK_TOKENS <= self.system_tokens:
            return "system", self.system, number
        return self.conversation, self.video_tokens, number


class BlockCache:
    """Attention blocks in LRU order. A hit can end only at one whose Mamba state was saved too."""

    def __init__(self, tokens: int) -> None:
        self._capacity = tokens // BLOCK_TOKENS
        self._has_state: OrderedDict[Hashable, bool] = OrderedDict()

    def hit(self, prompt: Prompt) -> int:
        """Return the tokens that need no prefill. The last one always does."""
        tokens = 0
        for number in range(1, (prompt.tokens - 1) // BLOCK_TOKENS + 1):
            if (has_state := self._has_state.get(prompt.block(number))) is None:
                break
            if has_state:
                tokens = number * BLOCK_TOKENS
        return tokens

    def store(self, prompt: Prompt, prefilled: int) -> None:
        """Keep the blocks up to a chunk's end, and the state if that is a block's end too."""
        whole, rest = divmod(prefilled, BLOCK_TOKENS)
        if rest:  # a partial block takes room, and can never be hit
            self._has_state[object()] = False
        for number in range(whole, 0, -1):  # a prompt's end is evicted before its beginning
            key = prompt.block(number)
            self._has_state[key] = self._has_state.pop(key, False) or (number == whole and not rest)
        while len(self._has_state) > self._capacity:
            self._has_state.popitem(last=False)


class EncoderCache:
    """The embeddings of the videos that were used last."""

    def __init__(self, tokens: int) -> None:
        self._capacity = tokens
        self._videos: list[tuple[int, int]] = []

    def use(self, video: int, tokens: int) -> bool:
        """Make a video the latest, and return whether it was there already."""
        others = [each for each in self._videos if each != (video, tokens)]
        held = len(others) < len(self._videos)
        self._videos = [*others, (video, tokens)]
        while sum(size for _, size in self._videos) > self._capacity:
            del self._videos[0]
        return held
