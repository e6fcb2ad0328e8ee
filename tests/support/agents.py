"""The messages of an agent's tool loop."""

from tests.support import media


def call(reasoning, *ids):
    function = {"name": "screenshot", "arguments": "{}"}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return {"role": "assistant", "content": None, "reasoning": reasoning, "tool_calls": calls}


def result(call_id, *parts):
    content = [{"type": "text", "text": "Taken."}, *parts]
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def screenshot(number):
    return media.part("image", media.image(kind="PNG", number=number))
