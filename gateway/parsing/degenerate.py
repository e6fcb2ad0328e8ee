"""Detect a faulty kernel. Its logits are NaN, so the model writes token 0 again and again."""

from gateway.core.errors import DegenerateOutputError
from gateway.families.template import THINK_OPEN

# Token 0 in Nemotron's and in Qwen's vocabulary: how many in a row, and as the whole reply.
_RUNS = {"<unk>": (16, 4), "!": (256, 32)}
_LONG_RUNS = tuple(token * count for token, (count, _) in _RUNS.items())
_MAX_BLANK_DELTAS = 256  # vLLM also sends them while it holds text back for a stop string
_TAIL_CHARS = max(map(len, _LONG_RUNS))


class DegenerateOutputDetector:
    """Raises `DegenerateOutputError` on a run of token 0 in one choice's output."""

    def __init__(self) -> None:
        self._tail = ""
        self._blanks = 0

    def feed_delta(self, *, blank: bool) -> None:
        """Count empty deltas in a row: a server that leaves `<unk>` out streams one for each."""
        self._blanks = self._blanks + 1 if blank else 0
        if self._blanks >= _MAX_BLANK_DELTAS:
            raise _degenerate_error()

    def check_count(self, tokens: float) -> None:
        """Raise if many tokens gave no text, as in such a server's non-streaming reply."""
        if not self._tail and tokens >= _RUNS["<unk>"][0]:
            raise _degenerate_error()

    def feed(self, text: str) -> None:
        text = self._tail + text
        for run in _LONG_RUNS:
            if run in text:
                raise _degenerate_error()
        self._tail = text[-_TAIL_CHARS:]

    def close(self) -> None:
        """Raise if the entire reply was one short run."""
        text = self._tail.removeprefix(THINK_OPEN)
        for token, (_, count) in _RUNS.items():
            if text.startswith(token * count) and not text.replace(token, ""):
                raise _degenerate_error()


def _degenerate_error() -> DegenerateOutputError:
    return DegenerateOutputError(
        "The model wrote one token over and over, which is the sign of a faulty kernel or "
        "quantization on the backend."
    )
