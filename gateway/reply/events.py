"""The one event type that every outward format encodes from."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct  # made for every token, in a fraction of a dataclass's time


class Thought(Struct):
    text: str


class Text(Struct):
    text: str


class Call(Struct):
    """Always whole: `arguments` is a JSON object."""

    index: int
    id: str
    name: str
    arguments: str


class Finish(Struct):
    reason: str


Event = Thought | Text | Call | Finish


class Step(Struct):
    """What one choice gained from one upstream chunk, and the fields we only carry."""

    choice: int
    events: list[Event]
    choice_fields: dict[str, Any]  # such as logprobs
    message_fields: dict[str, Any]  # such as refusal


class Update(Struct):
    fields: dict[str, Any]  # such as id and usage
    steps: list[Step]
    last: bool = False  # it holds every choice's Finish, and the final usage


def events_in(updates: Iterable[Update]) -> Iterator[Event]:
    return (event for update in updates for step in update.steps for event in step.events)


def text_of(events: Iterable[Event]) -> str:
    return "".join(event.text for event in events if isinstance(event, Text))
