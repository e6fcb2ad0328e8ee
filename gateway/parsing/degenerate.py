"""Detect the sign of a faulty kernel: with NaN logits, the model writes token 0 again and again.

A client can ask for the same output, so a run proves nothing except in the reply to a canary.
"""

from gateway.families.template import THINK_OPEN

# Token 0 in Nemotron's and in Qwen's vocabulary: how many in a row, and as the whole reply,
# which a canary must be long enough to show.
_RUNS = {"<unk>": (16, 4), "!": (256, 16)}
_LONG_RUNS = tuple(token * count for token, (count, _) in _RUNS.items())
_MAX_BLANK_DELTAS = 256  # vLLM also sends them while it holds text back for a stop string
_TAIL_CHARS = max(map(len, _LONG_RUNS))


class DegenerateOutputDetector:
    """Adds the first run of token 0 in one choice's output to `runs`, which choices share."""

    def __init__(self, runs: list[str]) -> None:
        self._runs = runs
        self._found = False
        self._tail = ""
        self._blanks = 0

    def feed_delta(self, *, blank: bool) -> None:
        """Count empty deltas in a row: a server that leaves `<unk>` out streams one for each."""
        self._blanks = self._blanks + 1 if blank else 0
        if self._blanks >= _MAX_BLANK_DELTAS:
            self._report("")

    def check_count(self, tokens: float) -> None:
        """Look for many tokens that gave no text, as in such a server's non-streaming reply."""
        if not self._tail and tokens >= _RUNS["<unk>"][0]:
            self._report("")

    def feed(self, text: str) -> None:
        recent = self._tail + text
        self._tail = recent[-_TAIL_CHARS:]
        if ">" in text or "!" in text:  # or no run ends in it
            for run in _LONG_RUNS:
                if run in recent:
                    self._report(run)

    def close(self) -> None:
        """Look for an entire reply that was one short run."""
        text = self._tail.removeprefix(THINK_OPEN)
        for token, (_, count) in _RUNS.items():
            if text.startswith(token * count) and not text.replace(token, ""):
                self._report(text)

    def _report(self, run: str) -> None:
        if not self._found:
            self._found = True
            self._runs.append(run)
