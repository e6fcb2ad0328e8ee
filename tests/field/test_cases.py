"""Rare files, histories and replies, modelled on public bug reports, through a real gateway.

In tests/data/field/cases.json, `right` says what must happen. Some cases would accept a note in
place of the content (`or_noted`, `or_told`). These tests do not.
"""

import json
import mimetypes
from pathlib import Path

import pytest
from aiohttp import web

from tests.field import checks
from tests.support import media
from tests.support.serving import refusal
from tests.support.stand_in import StandIn, delta, stream_response

FOLDER = Path(__file__).parents[1] / "data/field"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))
RUNS = [
    pytest.param(case, stream, id=case["name"] + "-streamed" * stream)
    for case in CASES
    for stream in (False, True)[: 1 + case.get("also_streamed", False)]
]


@pytest.fixture(scope="module")
def gateway_for(module_start):
    """Returns a gateway and its backend, for a case's `backend` settings."""
    started = {}

    def gateway_for(keys):
        if (name := json.dumps(keys)) not in started:
            keys = {"reasoning_parser": True, "tool_parser": True} | keys
            backend = StandIn(parsers=keys["tool_parser"], limits=keys.get("limits"))
            started[name] = module_start((backend, keys)), backend
        return started[name]

    return gateway_for


def with_files(value):
    """Replace each {"attach": FILE} with that file's part."""
    if isinstance(value, list):
        return list(map(with_files, value))
    if not isinstance(value, dict):
        return value
    if "attach" not in value:
        return {key: with_files(each) for key, each in value.items()}
    name = value["attach"]
    data, mime = (FOLDER / name).read_bytes(), mimetypes.guess_type(name)[0] or "text/plain"
    if value["as"] == "document":
        return media.file(data, name, mime)
    return media.part(value["as"], data, mime)


def scripted(case):
    """Return a handler that gives the case's reply, or what a grammar would make of it."""

    async def answer(request):
        body = await request.json()
        constrained = body.get("response_format") or body.get("structured_outputs")
        other = "reply_under_json_grammar" if constrained else "reply_under_no_grammar"
        message = case.get(other, case["reply"])
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return web.json_response(delta() | {"choices": [choice]})
        texts = [
            delta(**{key: text[at : at + 2]})
            for key in ("reasoning", "content")
            for text in [message.get(key) or ""]
            for at in range(0, len(text), 2)
        ]
        calls = [delta(tool_calls=[c | {"index": 0}]) for c in message.get("tool_calls", ())]
        return await stream_response(request, [*texts, *calls, delta(reason), "[DONE]"])

    return answer


def message_of(reply, stream):
    if not stream:
        return reply.json["choices"][0]["message"] if "choices" in reply.json else {}
    deltas = [choice["delta"] for event in reply.events for choice in event["choices"]]
    message = {key: "".join(d.get(key) or "" for d in deltas) for key in ("reasoning", "content")}
    return message | {"tool_calls": [call for d in deltas for call in d.get("tool_calls") or ()]}


@pytest.mark.parametrize(("case", "stream"), RUNS)
def test_a_case_gets_its_right_result(gateway_for, case, stream):
    gateway, backend = gateway_for(case.get("backend", {}))
    backend.answer = scripted(case) if "reply" in case else None

    def send(request):
        body = with_files(request) | {"stream": stream}
        return gateway.send(case.get("path", "/v1/chat/completions"), body)

    reply, expect = send(case["request"]), case["expect"]
    if "status" in expect:
        assert refusal(reply).startswith("messages[0].content[0]: ")
        return
    assert reply.status == 200, reply.data
    outcome = checks.Outcome(backend.requests[-1], backend.seen, message_of(reply, stream))
    if "other_request" in case:
        send(case["other_request"])
        outcome.other_body = backend.requests[-1]
    for name in expect.keys() - {"or_noted", "or_told"}:
        getattr(checks, name)(outcome, expect[name])
