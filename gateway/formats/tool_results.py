"""Put each tool result where a template shows it as the answer to its own call.

Templates print no call ids, so a model takes the first result after a turn for its first call's,
and so on. No result is dropped, and the cost is linear in the messages and calls.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec import structs

from gateway.core.request import Message, Text, ToolCall, ToolResult
from gateway.formats.repairs import Repair

NO_RESULT = "[No result was given for this call.]"
NO_CALL = "[This result is for none of the calls above.]"
_MAX_LABEL_CHARS = 200


@dataclass
class _PastCall:
    call: ToolCall
    results: list[int] = field(default_factory=list)  # the indexes of their messages


@dataclass
class _Turn:
    """An assistant message's calls, and the results after it that have found no call yet."""

    calls: list[_PastCall]
    unmatched: list[int] = field(default_factory=list)

    @property
    def unanswered(self) -> list[_PastCall]:
        return [past for past in self.calls if not past.results]


def order_results(messages: list[Message], repairs: list[Repair]) -> list[Message]:
    """Return the messages with each turn's results right after it, in the order of its calls."""
    if _in_order(messages):
        return messages
    turns, labels = _match_by_id(messages)
    for before, turn in pairwise(turns.values()):
        # A history that was sorted by a coarse clock can have a result just before its call.
        before.unmatched = _match(before.unmatched, turn, messages, _call_id, lambda c: c.id)
    for turn in turns.values():
        if turn.calls and turn.unmatched:
            labels |= dict.fromkeys(_match_without_ids(turn, messages, repairs), NO_CALL)
    matched = {at for turn in turns.values() for past in turn.calls for at in past.results}
    ordered, sources = [], []  # `sources` is where each of the client's messages was
    for at, message in enumerate(messages):
        if at in matched:
            continue
        if at in labels:
            message = message.with_content([Text(labels[at]), *message.content])
        ordered.append(message)
        sources.append(at)
        if at in turns and _needs_results(turns[at], messages[at + 1 : at + 2]):
            for past in turns[at].calls:
                ordered.append(_result_for(past, messages, repairs))
                sources += past.results
    if sources != list(range(len(messages))):
        repairs.append("result_order")
    if labels:
        repairs.append("result_labelled")
    return ordered


def _in_order(messages: Sequence[Message]) -> bool:
    """Return whether every call is followed by its one result, as in nearly every request."""
    awaited: list[ToolCall] = []
    for message in messages:
        if message.role == "tool":
            if not (awaited and (call_id := awaited.pop().id) and call_id == _call_id(message)):
                return False
        elif awaited:
            return False
        elif message.role == "assistant":
            awaited = _calls_of(message)[::-1]
    return not awaited


def _match_by_id(messages: Sequence[Message]) -> tuple[dict[int, _Turn], dict[int, str]]:
    """Return the turns by their index, and labels for the results that come too late to move."""
    # Moving those after a final answer would leave the model nothing to reply to.
    last = max((at for at, message in enumerate(messages) if message.role != "tool"), default=0)
    is_answer = messages[last].role == "assistant" and not _calls_of(messages[last])
    late_from = last if is_answer else len(messages)

    turn = _Turn([])
    turns, labels = {-1: turn}, {}
    by_id: dict[str | None, deque[_PastCall]] = {}
    for at, message in enumerate(messages):
        if message.role == "assistant":
            turn = turns[at] = _Turn(list(map(_PastCall, _calls_of(message))))
            # Some servers number each turn's calls from 0, so an id means its latest use.
            by_id |= _grouped(turn.calls, lambda call: call.id)
        elif message.role == "tool":
            if not (same_id := by_id.get(_call_id(message))):
                turn.unmatched.append(at)
                continue
            past = same_id.popleft() if len(same_id) > 1 else same_id[0]
            if at > late_from:
                name, arguments = past.call.name or "", past.call.arguments
                call = f"{name[:_MAX_LABEL_CHARS]} {arguments[:_MAX_LABEL_CHARS]}"
                labels[at] = f"[This is the result of the earlier call {call}]"
            else:
                past.results.append(at)
    return turns, labels


def _match_without_ids(
    turn: _Turn, messages: Sequence[Message], repairs: list[Repair]
) -> list[int]:
    """Match a turn's other results by name and then by order. Return those that are left."""
    # Where some ids do match, an unknown one is another call's, and not this client's own naming.
    ids_work = any(past.results for past in turn.calls)
    foreign = {at for at in turn.unmatched if ids_work and _call_id(messages[at])}
    candidates = [at for at in turn.unmatched if at not in foreign]
    left = _match(candidates, turn, messages, _tool_name, lambda call: call.name)
    unanswered = turn.unanswered
    for past, at in zip(unanswered, left, strict=False):
        past.results.append(at)
    extra = set(left[len(unanswered) :])
    if any(_call_id(messages[at]) for at in candidates if at not in extra):
        repairs.append("result_id")
    return [*foreign, *extra]


def _match(
    results: list[int],
    turn: _Turn,
    messages: Sequence[Message],
    result_key: Callable[[Message], str | None],
    call_key: Callable[[ToolCall], str | None],
) -> list[int]:
    """Give each result to the first unanswered call with the same key. Return the others."""
    waiting, left = _grouped(turn.unanswered, call_key), []
    for at in results:
        if calls := waiting.get(result_key(messages[at])):
            calls.popleft().results.append(at)
        else:
            left.append(at)
    return left


def _grouped(
    calls: Iterable[_PastCall], key_of: Callable[[ToolCall], str | None]
) -> dict[str | None, deque[_PastCall]]:
    groups: dict[str | None, deque[_PastCall]] = defaultdict(deque)
    for past in calls:
        if key := key_of(past.call):
            groups[key].append(past)
    return groups


def _needs_results(turn: _Turn, following: Sequence[Message]) -> bool:
    """Return whether a result could be taken for one that this turn lacks.

    Calls that only text follows are left alone, since some clients give results as user text.
    """
    answered = any(past.results for past in turn.calls)
    return answered or any(message.role == "tool" or _calls_of(message) for message in following)


def _result_for(past: _PastCall, messages: Sequence[Message], repairs: list[Repair]) -> Message:
    """Return the one message that answers a call."""
    given = [messages[at] for at in past.results]
    if not given:
        repairs.append("result_missing")
        return Message("tool", (ToolResult(past.call.id, (Text(NO_RESULT),)),))
    if len(given) > 1:
        repairs.append("result_repeated")
    content = tuple(part for message in given for part in message.content)
    return structs.replace(
        given[0],
        parts=(ToolResult(past.call.id or _call_id(given[0]), content),),
        listed=any(message.listed for message in given),
    )


def _calls_of(message: Message) -> list[ToolCall]:
    return [part for part in message.parts if isinstance(part, ToolCall)]


def _call_id(message: Message) -> str | None:
    (result,) = message.parts
    assert isinstance(result, ToolResult), "a tool message has one part"
    return result.call_id


def _tool_name(message: Message) -> str | None:
    name = message.extra.get("name")
    return name if isinstance(name, str) else None
