"""Split raw model text into thought and answer, however it is chunked.

Only the first </think> ends the thought, and a tag counts in the answer only at its very
start: later ones are the model quoting them.
"""

from gateway.chat.thinking import CLOSE, OPEN
from gateway.reply.events import Text, Thought
from gateway.reply.held import open_tag_at

MAX_LEADING_SPACE = 256
# Not an Enum, whose members are slower to look up, as they are for every token.
_THOUGHT, _BEFORE_ANSWER, _ANSWER = "thought", "before the answer", "answer"


class ThinkSplitter:
    def __init__(self, *, in_thought: bool, after_thought: bool) -> None:
        self._state = _THOUGHT if in_thought else _BEFORE_ANSWER
        self._after_thought = after_thought  # then the answer's leading newlines are markup
        self._held = ""
        self._fed = False

    def thought_came_separately(self) -> None:
        """The backend runs a reasoning parser after all, so its content is the answer."""
        if not self._fed:
            self._state, self._after_thought = _BEFORE_ANSWER, True

    def feed(self, text: str) -> list[Thought | Text]:
        if self._state == _ANSWER:
            return [Text(text)]
        self._fed = True
        if self._state == _THOUGHT and not self._held and "<" not in text:
            return [Thought(text)] if text else []
        text, self._held = self._held + text, ""
        out: list[Thought | Text] = []
        while text:
            read = self._in_thought if self._state == _THOUGHT else self._before_answer
            text = read(text, out)
        return out

    def flush(self) -> list[Thought | Text]:
        held, self._held = self._held, ""
        if not held:
            return []
        return [Thought(held) if self._state == _THOUGHT else Text(held)]

    def _in_thought(self, text: str, out: list[Thought | Text]) -> str:
        thought, closed, rest = text.partition(CLOSE)
        if closed:
            self._state, self._after_thought = _BEFORE_ANSWER, True
        else:
            at = open_tag_at(thought, CLOSE)
            thought, self._held = thought[:at], thought[at:]
        if thought:
            out.append(Thought(thought))
        return rest

    def _before_answer(self, text: str, out: list[Thought | Text]) -> str:
        if self._after_thought:
            text = text.lstrip("\r\n")
        word = text.lstrip()
        if len(text) - len(word) <= MAX_LEADING_SPACE:
            if word.startswith(CLOSE):
                self._after_thought = True
                return word[len(CLOSE) :]
            if word.startswith(OPEN):
                self._state = _THOUGHT
                return word[len(OPEN) :]
            if OPEN.startswith(word) or CLOSE.startswith(word):
                self._held = text
                return ""
        self._state = _ANSWER
        out.append(Text(text))
        return ""
