"""Show the model the media in tool results, which the template gives no placeholder."""

from collections.abc import Mapping

from gateway.chat.request import QUOTED, Json
from gateway.models.base import Family


def with_media_turns(
    messages: list[Json], media: Mapping[int, list[Json]], kwargs: Json, family: Family
) -> tuple[list[Json], Json]:
    """Add a user message after each run of tool results, with the `media` taken from those.

    Also returns the template kwargs to send. A template drops all reasoning before the last user
    message, which would now include the tool loop's own. So it is told to keep everything, and
    the reasoning that it would have dropped anyway is dropped here.
    """
    last_user = max((at for at, m in enumerate(messages) if m["role"] == "user"), default=-1)
    keep = dict(family.keep_thoughts)
    if keep and max(media) > last_user:
        if not any(kwargs.get(name) is value for name, value in keep.items()):
            messages = [
                *map(_without_thought, messages[: last_user + 1]),
                *messages[last_user + 1 :],
            ]
        kwargs = kwargs | keep

    turns: list[Json] = []
    waiting: list[Json] = []
    for at, message in enumerate(messages):
        turns.append(message)
        if at in media:
            call = str(message.get("tool_call_id") or "above")[:100]
            label = f"[Attached: media from the result of tool call {call}.]\n"
            waiting += [{"type": "text", "text": label, QUOTED: True}, *media[at]]
        # A call's results must follow it with nothing in between.
        if waiting and (at + 1 == len(messages) or messages[at + 1]["role"] != "tool"):
            turns.append({"role": "user", "content": waiting})
            waiting = []
    return turns, kwargs


def _without_thought(message: Json) -> Json:
    return {k: v for k, v in message.items() if k not in ("reasoning", "reasoning_content")}
