"""Histories that Omni's template garbles in vLLM's default content format."""

import json


def says(role, content, **keys):
    return {"role": role, "content": content, **keys}


def text(words):
    return {"type": "text", "text": words}


def calls(content, *ids, **keys):
    arguments = json.dumps({"port": "Oban\nquay", "days": 2, "high": True, "at": {"é": [1, None]}})
    function = {"name": "get_tide", "arguments": arguments}
    listed = [{"id": each, "type": "function", "function": function} for each in ids]
    return says("assistant", content, tool_calls=listed, **keys)


def result(call_id, content="Low at noon."):
    return says("tool", content, tool_call_id=call_id)


ASK = says("user", "When is low tide?")
ANSWER = says("assistant", 'It\'s at noon.\nTake "boots".', reasoning="Tables say noon.")
LOOP = [ASK, calls("Let me check.", "a", "b", reasoning="Two ports."), result("a"), result("b")]
_PREFILL = {"continue_final_message": True, "add_generation_prompt": False}

CONVERSATIONS = {
    "a follow-up": {"messages": [ASK, ANSWER, ASK]},
    "kept reasoning": {
        "messages": [ASK, ANSWER, ASK],
        "chat_template_kwargs": {"truncate_history_thinking": False},
    },
    "text beside a call": {"messages": LOOP},
    "a second step": {"messages": [*LOOP, calls("", "c"), result("c")]},
    "a finished loop": {"messages": [*LOOP, ANSWER, ASK]},
    "a later system turn": {"messages": [ASK, ANSWER, says("system", "Be brief."), ASK, ANSWER]},
    "a budget in a loop": {"messages": LOOP, "chat_template_kwargs": {"reasoning_budget": 64}},
    "a budget after a loop": {
        "messages": [*LOOP, ANSWER, ASK],
        "chat_template_kwargs": {"reasoning_budget": 64},
    },
    "switches": {
        "messages": [says("user", "Hi /think"), ANSWER, says("user", "/no_think Go."), *LOOP[1:]]
    },
    "a prefill": {"messages": [ASK, says("assistant", "Two things:\n1. The")], **_PREFILL},
    "an open thought": {"messages": [ASK, says("assistant", "<think>\nLet me")], **_PREFILL},
}
