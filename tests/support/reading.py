"""Read a reply as the pipeline does, with no server."""

import copy
import json

from gateway.chat.decode import decode_chat
from gateway.config.traits import Traits
from gateway.fit.capabilities import resolve
from gateway.fit.plan import make_plan
from gateway.fleet.reading import expectation
from gateway.reply.events import Call, Finish, Text, Thought
from gateway.reply.reader import ReplyReader
from tests.support.replies import markup

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def reader_for(fields, *, parser=False, tool_parser=True, notes=None):
    body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
    request = decode_chat(json.dumps(body).encode(), 2**20)
    backend = resolve(
        "b",
        Traits(
            family="nemotron-omni",
            reasoning_parser=parser,
            tool_parser=tool_parser,
            max_model_len=4096,
        ),
    )
    expect = expectation(request, make_plan(request, [], [], backend))
    return ReplyReader(expect, [] if notes is None else notes)


def events_of(update):
    return [event for step in update.steps for event in step.events]


def read(reader, deltas, reason="stop", key="delta", usage=None):
    events = []
    for delta in copy.deepcopy(list(deltas)):
        events += events_of(reader.feed({"choices": [{"index": 0, key: delta}]}))
    reader.feed({"choices": [{"index": 0, "finish_reason": reason}], "usage": usage})
    events += events_of(reader.close())
    calls = [event for event in events if isinstance(event, Call)]
    assert [call.index for call in calls] == list(range(len({call.id for call in calls})))
    assert [event for event in events if isinstance(event, Finish)] == events[-1:]
    return {
        "content": "".join(event.text for event in events if isinstance(event, Text)),
        "reasoning": "".join(event.text for event in events if isinstance(event, Thought)),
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
]
