"""Repair the messages that clients really send, so that every template can read them."""

import json

from msgspec import structs

from gateway.core.request import Message, Part, Reasoning, Text, ToolCall
from gateway.families.template import THINK_CLOSE, THINK_OPEN, texts_of
from gateway.formats.repairs import RAW_ARGUMENTS, Repair
from gateway.formats.surrogates import replace_escaped_surrogates
from gateway.formats.tool_results import order_results


def repair_history(
    messages: list[Message], repairs: list[Repair], *, prefilled: bool
) -> list[Message]:
    """Return the repaired messages, and add each kind of repair to `repairs`."""
    repaired, quotable = [], False
    for at, message in enumerate(messages):
        if message.role == "developer":
            message = structs.replace(message, role="system")
            repairs.append("developer_role")
        elif message.role == "assistant":
            is_prefill = prefilled and at == len(messages) - 1
            message = _repair_answer(message, repairs, is_prefill=is_prefill, quotable=quotable)
        elif not quotable:
            quotable = any(THINK_CLOSE in text for text in texts_of(message))
        repaired.append(message)
    return order_results(repaired, repairs)


def _repair_answer(
    message: Message, repairs: list[Repair], *, is_prefill: bool, quotable: bool
) -> Message:
    """Return an assistant message as one reasoning, one text and its calls.

    `quotable` says that the model had been shown a closing think tag, so a lone one may be a copy.
    """
    text = "\n".join(filter(None, texts_of(message)))
    reasoning = "\n".join(part.text for part in message.parts if isinstance(part, Reasoning))
    if not is_prefill and (split := _split_reasoning(text, reasoning, quotable=quotable)):
        reasoning, text = split
        repairs.append("past_thought")
    parts: list[Part] = [Reasoning(reasoning), Text(text)] if reasoning else [Text(text)]
    parts += [_repair_call(part, repairs) for part in message.parts if isinstance(part, ToolCall)]
    return Message("assistant", tuple(parts), extra=message.extra)


def _repair_call(call: ToolCall, repairs: list[Repair]) -> ToolCall:
    """Return the call with arguments that vLLM can parse as an object, and then tokenize."""
    given = call.arguments
    if given.strip() in ("", "null"):
        arguments = "{}"
    elif not _is_object(given):
        # vLLM 0.20 answers every later turn with a 400 for arguments that are not an object.
        arguments = json.dumps({RAW_ARGUMENTS: given}, ensure_ascii=False)
        repairs.append("past_arguments")
    elif "\\u" in given:
        arguments = replace_escaped_surrogates(given.encode(), repairs).decode()
    else:
        return call
    return structs.replace(call, arguments=arguments)


def _split_reasoning(text: str, reasoning: str, *, quotable: bool) -> tuple[str, str] | None:
    """Return the reasoning and the answer, if the text starts with reasoning in think tags."""
    head, closed, answer = text.partition(THINK_CLOSE)
    if not closed:
        return None
    # A closing tag alone ends reasoning too, unless the answer is quoting it.
    orphan = not (reasoning or quotable) and THINK_OPEN not in head and head.count("`") % 2 == 0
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
