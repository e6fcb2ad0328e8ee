"""Spot a broken kernel. Its logits are NaN, so the model writes token 0 again and again."""

from gateway.chat.thinking import OPEN
from gateway.errors import GarbageError

# Token 0 in Nemotron's and in Qwen's vocabulary: how many in a row, and as the whole reply.
_RUNS = {"<unk>": (16, 4), "!": (256, 32)}
_LONG_RUNS = tuple(token * count for token, (count, _) in _RUNS.items())
_BLANK_STEPS = 256  # vLLM also sends them while it holds text back for a stop string
_TAIL = max(map(len, _LONG_RUNS))


class GarbageWatch:
    def __init__(self) -> None:
        self._tail = ""
        self._blanks = 0

    def feed_step(self, *, blank: bool) -> None:
        """For a server that leaves `<unk>` out, and streams an empty delta for each."""
        self._blanks = self._blanks + 1 if blank else 0
        if self._blanks >= _BLANK_STEPS:
            raise _garbage()

    def check_count(self, tokens: float) -> None:
        """For the same server's whole reply."""
        if not self._tail and tokens >= _RUNS["<unk>"][0]:
            raise _garbage()

    def feed(self, text: str) -> None:
        text = self._tail + text
        for run in _LONG_RUNS:
            if run in text:
                raise _garbage()
        self._tail = text[-_TAIL:]

    def close(self) -> None:
        text = self._tail.removeprefix(OPEN)
        for token, (_, count) in _RUNS.items():
            if text.startswith(token * count) and not text.replace(token, ""):
                raise _garbage()


def _garbage() -> GarbageError:
    return GarbageError(
        "The model wrote one token over and over, which is the sign of a faulty kernel or "
        "quantization on the backend."
    )
