"""Parse a reply as the engine does, with no server."""

import copy
import json

from gateway.config.capabilities import PartialCapabilities
from gateway.core.events import Finish, ReasoningDelta, TextDelta, ToolCallDelta
from gateway.engine.parser import make_parser
from gateway.formats.chat.decode import decode_chat
from gateway.planning.capabilities import resolve
from gateway.planning.plan import make_plan
from tests.support.replies import markup

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def reader_for(fields, *, parser=False, tool_parser=True, escapes=None, kept_bytes=0):
    """Return the parser for a request with these fields, on a backend with these parsers."""
    body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
    request = decode_chat(json.dumps(body).encode(), 2**20)
    backend = resolve(
        "b",
        PartialCapabilities(
            family="nemotron-omni",
            reasoning_parser=parser,
            tool_parser=tool_parser,
            max_model_len=4096,
        ),
    )
    return make_parser(request, make_plan(request, [], [], backend), escapes, kept_bytes)


def events_of(chunk):
    return [event for choice in chunk.choices for event in choice.events]


def read(parser, deltas, reason="stop", key="delta", usage=None):
    """Feed the deltas and a finish reason to the parser, and return the message that results."""
    events = []
    for delta in copy.deepcopy(list(deltas)):
        events += events_of(parser.feed({"choices": [{"index": 0, key: delta}]}))
    parser.feed({"choices": [{"index": 0, "finish_reason": reason}], "usage": usage})
    events += events_of(parser.close())
    calls = [event for event in events if isinstance(event, ToolCallDelta)]
    assert [call.index for call in calls] == list(range(len({call.id for call in calls})))
    assert [event for event in events if isinstance(event, Finish)] == events[-1:]
    return {
        "content": "".join(event.text for event in events if isinstance(event, TextDelta)),
        "reasoning": "".join(event.text for event in events if isinstance(event, ReasoningDelta)),
        "tool_calls": [{"name": c.name, "arguments": json.loads(c.arguments)} for c in calls],
        "finish_reason": events[-1].reason,
    }


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


REPLY_WORDS = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<function=get_tide>", "</function>"),
    *("<parameter=port>", "<parameter=days>", "</parameter>", "<function=", "<", ">", "`", "```"),
    *("\n", "\n", "\n", " ", "a", "7", "é", " " * 33, "x" * 300, markup("Oban", 2)),
    "<tool_call>\n<function=get_tide>\n<parameter=port>\n",
    "\n</parameter>\n</function>",
    *('<tool_call>\n{"name": "get_tide", "arguments": {', '"port": "', '"', "\\", "{", "}", "}}"),
    *('[{"name": "get_tide", "parameters": {}}]', "END", "EN", "\r", "~~~", "<unk>"),
    *("<tool_call", "tool_call>", "</tool_call", "/tool_call>", "function=get_tide", "</function"),
    *("/function>", "<function=get_tide", '<function name="get_tide">', '<function="get_tide">'),
    *("<parameter=port", "parameter=days>", '<parameter name="days">', "<parameter=days=3", "="),
    *("</parameter", "/parameter>", "\n</parameter>\n", "\n</function>\n</tool_call>", "t", "f"),
    *("\u200b", "<\u200bs>", "<\u200b/\u200bthink>", "\\u200b", "s>", "/", "think"),
    "<\u200btool_call>",
]
