"""Raw model output with the reply that a client must get, from any backend."""

import json

from openai.lib.streaming.chat import ChatCompletionStreamState

TIDE = {
    "type": "function",
    "function": {
        "name": "get_tide",
        "parameters": {
            "type": "object",
            "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
        },
    },
}


def markup(port, days):
    return (
        f"<tool_call>\n<function=get_tide>\n<parameter=port>\n{port}\n</parameter>\n"
        f"<parameter=days>\n{days}\n</parameter>\n</function>\n</tool_call>\n"
    )


def _reply(reasoning, content, *calls):
    calls = [("get_tide", {"port": port, "days": days}) for port, days in calls]
    return reasoning, content, calls, "tool_calls" if calls else "stop"


# Name -> (request fields, raw output, reply).
SCRIPTS = {
    "answer": ({}, "Six sevens.\n</think>\n\nIt is 42.", _reply("Six sevens.", "It is 42.")),
    "empty reasoning": ({}, "</think>\nHello.", _reply("", "Hello.")),
    "unclosed reasoning": ({}, "Hmm, so", _reply("Hmm, so", "")),
    "not thinking": (
        {"reasoning_effort": "none"},
        "Plain, é\u2028.",
        _reply("", "Plain, é\u2028."),
    ),
    "no_think in the text": (
        {"messages": [{"role": "user", "content": "Hi /no_think"}]},
        "Hello.",
        _reply("", "Hello."),
    ),
    "think in the text": (
        {"messages": [{"role": "user", "content": "Hi /think"}], "enable_thinking": False},
        "Hm.\n</think>\nHello.",
        _reply("Hm.", "Hello."),
    ),
    "a switch inside a URL": (
        {"messages": [{"role": "user", "content": "See https://example.org/no_think"}]},
        "Hm.\n</think>\nHello.",
        _reply("Hm.", "Hello."),
    ),
    "reasoning as the answer": (
        {"chat_template_kwargs": {"force_nonempty_content": True}},
        "Hmm, so",
        _reply("Hmm, so", "Hmm, so"),
    ),
    "stop string": ({"stop": "END"}, "The END.</think>One END two", _reply("The END.", "One ")),
    "rare characters": (
        {},
        "\U0001f9ed\U0001f9ed</think>\u9f98 \U0001f9ed",
        _reply("\U0001f9ed\U0001f9ed", "\u9f98 \U0001f9ed"),
    ),
    "hidden reasoning": (
        {"include_reasoning": False},
        "Secret.</think>Shown.",
        _reply("", "Shown."),
    ),
    "call": (
        {"tools": [TIDE]},
        "Look it up.\n</think>\nOne moment.\n\n" + markup("Oban", 2),
        _reply("Look it up.", "One moment.", ("Oban", 2)),
    ),
    "two calls": (
        {"tools": [TIDE]},
        "Both.\n</think>\n" + markup("007", 1) + markup("Århus", 3),
        _reply("Both.", "", ("007", 1), ("Århus", 3)),
    ),
    "call with no end of reasoning": (
        {"tools": [TIDE]},
        "Need it.\n" + markup("Cork", 1),
        _reply("Need it.", "", ("Cork", 1)),
    ),
    "hermes call": (
        {"tools": [TIDE]},
        "Go.</think><tool_call>\n"
        '{"name": "get_tide", "arguments": {"port": "Oban", "days": 2}}\n</tool_call>',
        _reply("Go.", "", ("Oban", 2)),
    ),
    "tools but no call": ({"tools": [TIDE]}, "No.</think>Is 2 < 3?", _reply("No.", "Is 2 < 3?")),
}
# A server's tool parser deletes or runs these, so they need the model's own tokens.
QUOTED = f"Write:\n```\n{markup('Oban', 2)}```"
RAW_SCRIPTS = {
    "a call in a code fence": (
        {"tools": [TIDE]},
        f"Show.</think>{QUOTED}",
        _reply("Show.", QUOTED),
    ),
    "a call with no tools": (
        {},
        "Hm.</think>" + markup("Oban", 2),
        _reply("Hm.", markup("Oban", 2)),
    ),
    "a call with tool_choice none": (
        {"tools": [TIDE], "tool_choice": "none"},
        "Hm.</think>" + markup("Oban", 2),
        _reply("Hm.", markup("Oban", 2)),
    ),
    "a draft call in the reasoning": (
        {"tools": [TIDE]},
        f"Maybe {markup('Oban', 2)}No.</think>Low.",
        _reply(f"Maybe {markup('Oban', 2)}No.", "Low."),
    ),
    "white space in a value": (
        {"tools": [TIDE]},
        "Go.</think>" + markup("  a\n\n<b>\n", 1),
        _reply("Go.", "", ("  a\n\n<b>\n", 1)),
    ),
}


def ask(client, *, stream, **fields):
    """Each choice as (reasoning, content, calls, finish reason), through the OpenAI SDK."""
    messages = fields.pop("messages", [{"role": "user", "content": "Hi"}])
    tools = {"tools": fields.pop("tools")} if "tools" in fields else {}
    request = {"model": "omni", "messages": messages, "extra_body": fields, **tools}
    with client.sdk() as sdk:
        if stream:
            state = ChatCompletionStreamState()
            for chunk in sdk.chat.completions.create(**request, stream=True):
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = sdk.chat.completions.create(**request)
    return [_summary(choice) for choice in completion.choices]


def _summary(choice):
    message = choice.message
    reasoning = getattr(message, "reasoning", None) or ""
    assert reasoning == (getattr(message, "reasoning_content", None) or "")
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return reasoning, message.content or "", calls, choice.finish_reason


def assert_script(client, name, *, stream, n=1, step=1):
    """`step` is how many tokens the engine yields at once."""
    fields, raw, expected = (SCRIPTS | RAW_SCRIPTS)[name]
    script = {"reply": raw, "step": step}
    assert ask(client, stream=stream, n=n, vllm_xargs=script, **fields) == [expected] * n
