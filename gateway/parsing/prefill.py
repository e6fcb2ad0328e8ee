"""Continue a message that the client began: in its reasoning, or in its answer."""

from gateway.families.template import THINK_CLOSE, THINK_OPEN
from gateway.parsing.buffers import BoundedBuffer
from gateway.parsing.markdown import CodeTracker


def ends_in_reasoning(prefill: str) -> bool:
    """Return True if the prefill leaves a think tag open. One in a sentence or code is quoted."""
    before, opened, _ = prefill.rpartition(THINK_CLOSE)[2].partition(THINK_OPEN)
    if not opened or before.rpartition("\n")[2].strip():
        return False
    code = CodeTracker()
    code.feed(before)
    return not code.in_code


def ends_in_answer(prefill: str) -> bool:
    """Return True if the prefill has begun the answer, after which think tags are only text."""
    return bool(prefill.rpartition(THINK_CLOSE)[2].strip()) and not ends_in_reasoning(prefill)


class FieldJoiner:
    """Rebuilds the raw text of continued reasoning from the fields of a server's parser.

    That parser may split the text and delete the closing tag, or leave all of it in one field. So
    content that no reasoning came before is held: it is reasoning only if the tag follows.
    """

    def __init__(self, *, closed: bool = False, raw: bool = False) -> None:
        """With `closed`, the reasoning has ended. With `raw`, no parser is expected."""
        self._raw = raw
        self._held = BoundedBuffer()
        self._tail = ""
        self._split = False
        self._closed = closed

    def feed(self, reasoning: str, content: str) -> str:
        if self._closed:
            return reasoning + content
        self._split = self._split or bool(reasoning)
        deleted = self._split and content and THINK_CLOSE not in self._tail + reasoning
        text = reasoning + (THINK_CLOSE if deleted else "") + content
        seen = self._tail + text
        self._closed, self._tail = THINK_CLOSE in seen, seen[-len(THINK_CLOSE) :]
        self._held.add(text)
        return self._held.take() if self._closed or self._split or self._raw else ""

    def flush(self) -> str:
        """Return held content as the answer: the model's first token closed its reasoning."""
        held = self._held.take()
        return THINK_CLOSE + held if held else ""
