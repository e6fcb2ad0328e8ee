"""Render a chat body with the contract suite's template, as vLLM would. Media is not expanded.

tests/contract/test_template.py holds this to the real front end.
"""

import json
from collections import Counter
from functools import cache
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment

TEMPLATE = Path(__file__).parents[1] / "contract/front/template.jinja"
PLACEHOLDERS = {"image": "<image>", "video": "<video>", "audio": "<so_embedding>"}


@cache
def _template():
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(TEMPLATE.read_text())


def render_prompt(body, content_format="string"):
    """Return the prompt. vLLM's default for this template is the format "openai"."""
    messages = [_message(message, content_format) for message in body["messages"]]
    prompt = _template().render(
        messages=messages,
        tools=body.get("tools"),
        add_generation_prompt=body.get("add_generation_prompt", True),
        **body.get("chat_template_kwargs") or {},
    )
    prompt.encode()  # as the tokenizer does, this fails on half of a surrogate pair
    if not body.get("continue_final_message"):
        return prompt
    last = messages[-1]["content"]
    if isinstance(last, list):
        last = next(part["text"] for part in reversed(last) if "text" in part)
    return prompt[: prompt.rindex(last.strip()) + len(last.strip())]


def _message(message, content_format):
    content = message.get("content")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    parts = [
        {"type": kind, "text": part["text"]} if kind == "text" else {"type": kind}
        for part in parts
        for kind in [part["type"].removesuffix("_url")]
    ]
    as_string = content_format == "string" or message["role"] == "tool"
    calls = [
        {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {
        "role": message["role"],
        "content": _as_string(parts) if as_string else parts,
        "reasoning_content": message.get("reasoning"),
        "tool_calls": calls,
    }


def _as_string(parts):
    """Join the texts, after a placeholder for each item that they do not place themselves."""
    text = "\n".join(part["text"] for part in parts if "text" in part)
    counts = Counter(PLACEHOLDERS[part["type"]] for part in parts if "text" not in part)
    missing = [word for word, count in counts.items() for _ in range(count - text.count(word))]
    return "\n".join([*missing, text] if text else missing)
