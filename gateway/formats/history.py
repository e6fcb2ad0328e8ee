"""Repair the messages that clients really send, so that every template can read them."""

import json

from msgspec import structs

from gateway.core.request import Message, Part, Reasoning, Text, ToolCall
from gateway.families.template import THINK_CLOSE, THINK_OPEN, texts_of

RAW_ARGUMENTS = "raw_arguments"
_NOTES = {  # by the kind of repair, which is a label in metrics
    "developer_role": "The developer role was sent as system, which the template knows.",
    "past_thought": "Think tags in a past answer were moved to its reasoning.",
    "past_arguments": f"Past tool arguments that were no JSON object went in '{RAW_ARGUMENTS}'.",
}


def repair_history(
    messages: list[Message], *, prefilled: bool
) -> tuple[list[Message], dict[str, str]]:
    """Return the repaired messages, and a note for each kind of repair."""
    repaired, kinds = [], list[str]()
    for at, message in enumerate(messages):
        if message.role == "developer":
            message = structs.replace(message, role="system")
            kinds.append("developer_role")
        elif message.role == "assistant":
            message, done = _repair_answer(
                message, is_prefill=prefilled and at == len(messages) - 1
            )
            kinds += done
        repaired.append(message)
    return repaired, {kind: _NOTES[kind] for kind in kinds}


def _repair_answer(message: Message, *, is_prefill: bool) -> tuple[Message, list[str]]:
    """Return an assistant message as one reasoning, one text and its calls."""
    text = "\n".join(filter(None, texts_of(message)))
    reasoning = "\n".join(part.text for part in message.parts if isinstance(part, Reasoning))
    kinds = []
    if not is_prefill and (split := _split_reasoning(text, reasoning)):
        reasoning, text = split
        kinds.append("past_thought")
    parts: list[Part] = [Reasoning(reasoning), Text(text)] if reasoning else [Text(text)]
    for call in message.parts:
        if not isinstance(call, ToolCall):
            continue
        # vLLM 0.20 answers every later turn with a 400 for arguments that are not an object.
        if call.arguments.strip() in ("", "null"):
            call = structs.replace(call, arguments="{}")
        elif not _is_object(call.arguments):
            wrapped = json.dumps({RAW_ARGUMENTS: call.arguments}, ensure_ascii=False)
            call = structs.replace(call, arguments=wrapped)
            kinds.append("past_arguments")
        parts.append(call)
    return Message("assistant", tuple(parts), extra=message.extra), kinds


def _split_reasoning(text: str, reasoning: str) -> tuple[str, str] | None:
    """Return the reasoning and the answer, if the text starts with reasoning in think tags."""
    head, closed, answer = text.partition(THINK_CLOSE)
    if not closed:
        return None
    # A closing tag alone ends reasoning too, unless the answer is quoting it.
    orphan = not reasoning and THINK_OPEN not in head and head.count("`") % 2 == 0
    orphan = orphan and not (head.endswith((" ", '"', "'")) and not answer.startswith("\n"))
    if not (head.lstrip().startswith(THINK_OPEN) or orphan):
        return None
    inline = head.strip().removeprefix(THINK_OPEN).strip()
    both = reasoning and inline and inline != reasoning.strip()
    return f"{reasoning}\n{inline}" if both else reasoning or inline, answer.lstrip("\n")


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
