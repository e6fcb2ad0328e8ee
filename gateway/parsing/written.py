"""Keep what a model has written of one choice, so that another backend can continue it."""


class WrittenText:
    """One choice's reasoning and content before parsing. Past `max_bytes` it keeps nothing.

    It holds UTF-8, since a string for each token would take ten times the memory.
    """

    __slots__ = (
        "_content",
        "_reasoning",
        "_room",
        "blanks",
        "calls",
        "continues_reasoning",
        "deltas",
        "spaces",
    )

    def __init__(self, max_bytes: int) -> None:
        self._reasoning, self._content = bytearray(), bytearray()
        self._room = max_bytes
        self.deltas = 0  # that had text, which is about as many as its tokens
        self.calls = 0  # deltas with part of a call that the server parsed
        self.spaces = 0  # deltas at the end that had only white space
        self.blanks = 0  # those at the end with logprobs or ids but no text, as half a character
        self.continues_reasoning = False  # the content is raw, and starts inside the reasoning

    @property
    def complete(self) -> bool:
        return self._room >= 0

    @property
    def reasoning(self) -> str:
        """What the server's parser called reasoning. Raw text is all in `content`."""
        return self._reasoning.decode()

    @property
    def content(self) -> str:
        return self._content.decode()

    def add(self, text: str, *, reasoning: bool = False) -> None:
        data = text.encode()
        self._room -= len(data)
        if self._room < 0:
            self._reasoning, self._content = bytearray(), bytearray()
        elif reasoning:
            self._reasoning += data
        else:
            self._content += data
        self.deltas += 1
        self.spaces, self.blanks = self.spaces + 1 if text.isspace() else 0, 0
