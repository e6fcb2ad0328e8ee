"""Work out where a cut choice goes on from, and make its continuation read as the rest of it.

The client gets each character once: the text is parsed again up to that point, with the events
thrown away, and the continuation is fed to the same parser.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.core.errors import BackendError
from gateway.core.events import Usage
from gateway.core.request import Json
from gateway.families.template import THINK_CLOSE, THINK_OPEN
from gateway.parsing.choice import ParserConfig, make_choice_parser
from gateway.parsing.fields import parse_usage
from gateway.parsing.written import WrittenText

_TEXT_KEYS = ("reasoning", "reasoning_content", "content", "text")
_MIN_OPENING, _MAX_OPENING = 8, 32  # characters by which a reply that starts again is recognized


@dataclass(frozen=True)
class Prefill:
    """A half-written assistant turn, as a server is asked to continue it."""

    text: str = ""
    space: str = ""  # written after `text`, but left out, since templates strip it
    reasoning: str = ""  # finished, and apart from `text` because the model's tags are not known
    in_reasoning: bool = False

    @property
    def has_reasoning(self) -> bool:
        return bool(self.reasoning) or self.text.lstrip().startswith(THINK_OPEN)


def prefill_for(
    written: WrittenText, content: str, config: ParserConfig, *, opens: bool, prefilled: bool
) -> Prefill:
    """Return the turn up to the end of `content`, which is all or the start of `written`'s.

    `opens` says that the template ends the prompt in the opening think tag. With `prefilled`, the
    turn will follow the client's own start of it.
    """
    reasoning = written.reasoning
    divided = bool(reasoning and content) and not written.continues_reasoning
    if divided and not (opens or prefilled):
        return Prefill(content.rstrip(), content[len(content.rstrip()) :], reasoning)
    text = reasoning + THINK_CLOSE * divided + content
    in_reasoning = bool(reasoning) or config.starts_in_reasoning or written.continues_reasoning
    tagged = text.lstrip().startswith(THINK_OPEN)
    if not prefilled and opens and config.thinking:
        empty = bool(text) and not (in_reasoning or tagged)  # its parser found no reasoning
        text = f"{THINK_OPEN}\n{THINK_CLOSE * empty}{text.removeprefix(THINK_OPEN)}"
        in_reasoning = True
    elif not prefilled and in_reasoning and not tagged:
        text = THINK_OPEN + "\n" * (not text[:1].isspace()) + text
    in_reasoning = in_reasoning or (tagged and not config.starts_in_answer)
    kept = text.rstrip()
    return Prefill(kept, text[len(kept) :], in_reasoning=in_reasoning and THINK_CLOSE not in text)


def shown_content(written: WrittenText, config: ParserConfig) -> str:
    """Return the shortest start of the content that gives every event that all of it gave.

    The rest, such as half a tool call, was held back, so the model may as well write it again.
    """
    content, config = written.content, replace(config, stops=(), joins_fields=False, kept_bytes=0)
    start, end = 0, len(content)
    for step in (4096, 64, 1):
        parser = make_choice_parser(config, [], set(), [])
        parser.replay(written, content[:start])
        pieces = [(at, min(at + step, end)) for at in range(start, end, step)]
        shown = [p for p in pieces if parser.feed(None, content[p[0] : p[1]], None, complete=False)]
        start, end = shown[-1] if shown else (start, start)
    return content[:end]


class ContinuationRewriter:
    """Rewrites the chunks that continue one choice, as if the first backend had sent them."""

    def __init__(
        self,
        index: int,
        prefill: Prefill,
        head: Json,
        *,
        blanks: int = 0,
        stops: Sequence[str] = (),
        may_ignore: bool = False,
    ) -> None:
        """`head` has the reply's id. `blanks` counts its last tokens that had no text yet.

        `stops` are those that no parser applies, and that may have begun before the cut. With
        `may_ignore`, the server is not known to heed a prefill.
        """
        self._index, self._head, self._blanks = index, head, blanks
        self._space = len(prefill.space)
        self._offset = len(prefill.text)
        self._opening = _opening(prefill) if may_ignore else ""
        self._stops = stops
        self._tail = prefill.text[-max(map(len, stops)) :] if stops else ""
        self._new = ""  # the start of the continuation, while any of those checks needs it
        self._held: list[Json] = []
        self.usage: Usage | None = None  # the server's own
        self.finished = False  # the server has said so
        self.stopped = False

    def rewrite(self, chunks: list[Json]) -> list[Json]:
        """Return the chunks that are ready, with no usage. Mutates them."""
        for chunk in chunks:
            if self.stopped and self.usage:
                break
            self.usage = parse_usage(chunk.pop("usage", None)) or self.usage
            chunk.pop("prompt_token_ids", None)
            match chunk.get("choices"):
                case [dict() as choice]:
                    if not self.stopped:
                        self._rewrite_choice(choice)
                        self._held.append(chunk | self._head)
                case [] | None:
                    pass
                case _:
                    raise BackendError("The backend's reply does not have the one choice.")
        if self._may_start_again():
            return []
        ready, self._held = self._held, []
        return ready

    def _rewrite_choice(self, choice: Json) -> None:
        choice["index"] = self._index
        choice.pop("prompt_token_ids", None)
        self.finished = self.finished or bool(choice.get("finish_reason"))
        if isinstance(logprobs := choice.get("logprobs"), dict):
            offsets = logprobs.get("text_offset")
            if isinstance(offsets, list) and set(map(type, offsets)) == {int}:
                logprobs["text_offset"] = [self._offset + at for at in offsets]
        if len(self._new) > len(self._tail) + 2 * _MAX_OPENING:
            return
        fields = choice.get("delta") or choice.get("message")
        fields = fields if isinstance(fields, dict) else choice
        if fields.get("reasoning"):
            fields.pop("reasoning_content", None)  # the same text
        texts = [key for key in _TEXT_KEYS if isinstance(fields.get(key), str) and fields[key]]
        for key in texts:
            fields[key] = self._without_space(fields[key])
            self._new += fields[key]
        per_token = choice.get("logprobs") or choice.get("token_ids")
        repeated = bool(texts) and not self._new
        if per_token and (repeated or self._blanks):  # the client has this token
            self._blanks -= not repeated
            choice["logprobs"] = None
            choice.pop("token_ids", None)
        self._apply_stops(choice)

    def _without_space(self, text: str) -> str:
        """Drop the white space that the model is writing for the second time."""
        repeated = min(self._space, len(text) - len(text.lstrip()))
        self._space = self._space - repeated if repeated == len(text) else 0
        return text[repeated:]

    def _apply_stops(self, choice: Json) -> None:
        """End the choice after a stop string whose start the client already has."""
        text = self._tail + self._new
        for stop in self._stops:
            at = text.find(stop, max(0, len(self._tail) - len(stop) + 1))
            if 0 <= at < len(self._tail):
                surplus = len(text) - at - len(stop)
                kept = choice["text"][: len(choice["text"]) - surplus]
                choice |= {"text": kept, "finish_reason": "stop", "stop_reason": stop}
                self.stopped = True
                return

    def _may_start_again(self) -> bool:
        """Raise if the server ignored the prefill. Return True while it is too early to tell."""
        if not self._opening:
            return False
        start = self._new.lstrip().removeprefix(THINK_OPEN).lstrip()
        if start.startswith(self._opening):
            raise BackendError("The backend began the reply again, and did not continue it.")
        undecided = self._opening.startswith(start) or THINK_OPEN.startswith(start)
        if not undecided or self.finished or len(self._held) > 4 * _MAX_OPENING:
            self._opening = ""
        return bool(self._opening)


def _opening(prefill: Prefill) -> str:
    """Return how the reply began, unless that is short, or the model was repeating it anyway."""
    text = (prefill.reasoning or prefill.text).lstrip().removeprefix(THINK_OPEN).lstrip()
    opening = text.partition(THINK_CLOSE)[0][:_MAX_OPENING].rstrip()
    repeats = text.find(opening[: len(opening) // 2], 1) >= 0
    return "" if len(opening) < _MIN_OPENING or repeats else opening
