"""Repair the messages that clients really send, so that every template can read them."""

import json

from gateway.chat.fields import optional, required
from gateway.chat.request import Json
from gateway.chat.thinking import CLOSE, OPEN

RAW_ARGUMENTS = "raw_arguments"
_NOTES = {
    "developer_role": "The developer role was sent as system, which the template knows.",
    "past_thought": "Think tags in a past answer were moved to its reasoning.",
    "past_arguments": f"Past tool arguments that were no JSON object went in '{RAW_ARGUMENTS}'.",
}


def repair_history(messages: list[Json], notes: list[str], *, prefilled: bool) -> list[str]:
    """In place. Afterwards all content is a string, or a list of objects whose `text` is one.

    Returns the kinds of repair.
    """
    done = []
    for at, message in enumerate(messages):
        param = f"messages[{at}]"
        if message["role"] == "developer":
            message["role"] = "system"
            done.append("developer_role")
        _plain_content(message, param)
        if message["role"] != "assistant":
            continue
        if not (prefilled and at == len(messages) - 1) and _lift_thought(message):
            done.append("past_thought")
        if _repair_calls(message, param):
            done.append("past_arguments")
    kinds = list(dict.fromkeys(done))
    notes += (_NOTES[kind] for kind in kinds)
    return kinds


def _plain_content(message: Json, param: str) -> None:
    content = message.get("content")
    if not isinstance(content, list):
        message["content"] = content or ""
        return
    thoughts = []
    for index, part in enumerate(content):
        if isinstance(part, str):
            content[index] = {"type": "text", "text": part}
        elif part:  # media has been emptied
            key = part["type"] if part["type"] in ("refusal", "thinking") else "text"
            text = required(part.pop(key, None), str, f"{param}.content[{index}].{key}")
            if key == "thinking" and message["role"] == "assistant":
                thoughts.append(text)
                text = ""
            part |= {"type": "text", "text": text}
    if message["role"] == "assistant":
        message["content"] = "\n".join(part["text"] for part in content if part["text"])
        if thoughts and not message.get("reasoning"):
            message["reasoning"] = "\n".join(thoughts)


def _lift_thought(message: Json) -> bool:
    """Also gives the thought both of its names, since servers differ on which they read."""
    thought = message.get("reasoning") or message.get("reasoning_content")
    head, closed, answer = message["content"].partition(CLOSE)
    opened = head.lstrip().startswith(OPEN)
    # A closing tag alone ends a thought too, unless the answer is quoting it.
    orphan = not thought and OPEN not in head and head.count("`") % 2 == 0
    orphan = orphan and not (head.endswith((" ", '"', "'")) and not answer.startswith("\n"))
    lifted = bool(closed) and (opened or orphan)
    if lifted:
        inline = head.strip().removeprefix(OPEN).strip()
        both = isinstance(thought, str) and inline and inline != thought.strip()
        thought = f"{thought}\n{inline}" if both else thought or inline
        message["content"] = answer.lstrip("\n")
    if thought:
        message["reasoning"] = message["reasoning_content"] = thought
    return lifted


def _repair_calls(message: Json, param: str) -> bool:
    """vLLM 0.20 answers every later turn with a 400 for arguments that are not an object."""
    calls = optional(message.get("tool_calls"), list, f"{param}.tool_calls")
    if not calls:
        message.pop("tool_calls", None)
    wrapped = False
    for index, call in enumerate(calls or ()):
        path = f"{param}.tool_calls[{index}]"
        function = required(required(call, dict, path).get("function"), dict, f"{path}.function")
        call["type"] = call.get("type") or "function"
        given = function.get("arguments")
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        if text.strip() in ("", "null"):
            text = "{}"
        elif not _is_object(text):
            text, wrapped = json.dumps({RAW_ARGUMENTS: text}, ensure_ascii=False), True
        function["arguments"] = text
    return wrapped


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
