"""A very large request is refused early or served, and the event loop does not go over it."""

import json
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import BodyTooLargeError, ContextError
from gateway.formats.chat.decode import decode_chat
from gateway.formats.json_size import JsonMeter
from gateway.formats.responses.decode import decode_responses, request_for
from gateway.formats.spooled import decode_spooled
from tests.support.media import image, part, user
from tests.support.stand_in import StandIn

MIB = 2**20
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"


def turns(count):
    return [{"role": ("assistant", "user")[n % 2], "content": "a"} for n in range(1, count + 1)]


def spooled(tmp_path, body, decode=decode_chat, *context):
    (tmp_path / "body").write_text(json.dumps(body))
    return decode_spooled(tmp_path / "body", MIB, decode, *context)


def never(*_):
    raise AssertionError("it was decoded")


def counting_calls(work):
    """How many Python functions `work` calls, which grows as its time does."""
    calls = []
    sys.setprofile(lambda _, event, __: event == "call" and calls.append(1))
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.fixture(scope="module")
def counted(module_start):
    """A gateway with two backends, and the calls that its event loop makes into our code."""
    calls, loop = [], []

    def count(frame, event, _):
        name = frame.f_code.co_filename
        if not loop and name.endswith("gateway/server/process.py"):
            loop.append(threading.get_ident())
        if event == "call" and "/gateway/" in name and [threading.get_ident()] == loop:
            calls.append(name)

    backends = [StandIn(max_model_len=10**6) for _ in "ab"]
    threading.setprofile(count)
    try:
        return module_start(*backends, timeouts={"health_interval_s": 600}), calls
    finally:
        threading.setprofile(None)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": turns(9001), "max_tokens": 10**6}),
        (CHAT, {"messages": [*turns(9000), user(part("image", image()))]}),
        (CHAT, {"messages": [user(*[{"type": "text", "text": "<s>"}] * 9000)]}),
        (MESSAGES, {"messages": turns(9001), "max_tokens": 9}),
        (f"{MESSAGES}/count_tokens", {"messages": turns(9001)}),
        ("/v1/gateway/plan", {"messages": turns(9001)}),
        (RESPONSES, {"input": turns(9001)}),
    ],
    ids=["chat", "media", "parts", "messages", "count", "plan", "responses"],
)
def test_the_event_loop_makes_no_call_for_each_message(counted, path, body):
    gateway, calls = counted
    calls.clear()
    assert gateway.send(path, body).status == 200
    assert 0 < len(calls) < 4500


def test_more_messages_than_tokens_are_refused_unsent_and_can_be_counted(start):
    backend = StandIn(max_model_len=1000)
    gateway = start(backend)
    backend.requests.clear()
    assert gateway.chat(*turns(1001)).error == (400, "context_length_exceeded", "messages")
    assert backend.requests == []
    assert gateway.send(f"{MESSAGES}/count_tokens", {"messages": turns(9001)}).status == 200
    gateway.chat(*turns(1001), truncate_prompt_tokens=10)
    assert backend.requests[-1]["truncate_prompt_tokens"] == 10


def test_more_turns_than_any_context_has_tokens_are_refused_undecoded(tmp_path):
    with pytest.raises(ContextError, match="1001 messages"):
        spooled(tmp_path, {"messages": turns(1001)}, never, 1000)


@pytest.mark.parametrize(
    "body",
    [
        {"messages": turns(1000)},
        {"messages": turns(1001), "chat_template": "{{ messages[-1] }}"},
        {"messages": [{"role": "system", "content": ""}] * 1001},
    ],
)
def test_what_might_fit_is_decoded(tmp_path, body):
    assert len(spooled(tmp_path, body, decode_chat, 1000).messages) == len(body["messages"])


@pytest.mark.parametrize("value", ["word " * MIB, " " * 5 * MIB, [[]] * (MIB + 1)], ids=len)
def test_far_too_much_json_is_refused_unparsed(tmp_path, value):
    (tmp_path / "body").write_text(json.dumps({"any": value}, separators=(",", ":")))
    with pytest.raises(BodyTooLargeError, match="max_text_bytes"):
        decode_spooled(tmp_path / "body", MIB, never)


def test_a_long_value_that_only_looks_like_media_is_never_parsed(tmp_path):
    sizes = []

    def decode(body, limit):
        sizes.append(len(body))
        return decode_chat(body, limit)

    with pytest.raises(BodyTooLargeError, match="max_text_bytes"):
        spooled(tmp_path, {"messages": [user()], "data": "a" * 4 * MIB}, decode)
    assert max(sizes) < 1000


def test_media_that_is_not_lifted_and_padding_are_no_text(tmp_path):
    file = {"type": "file", "file": {"file_data": "data:text/plain," + 'a "b" ' * MIB}}
    (tmp_path / "body").write_text(json.dumps({"messages": [user(file)]}) + " " * 4 * MIB)
    request = decode_spooled(tmp_path / "body", MIB, decode_chat)
    assert request.media[0].stored.path.stat().st_size == 6 * MIB


def test_a_body_that_outgrows_its_worker_is_a_413_and_kills_none(start, caplog):
    gateway = start(StandIn(), media={"max_worker_bytes": 200 * MIB})
    source = {"type": "text", "data": "word " * 9 * MIB}
    message = {"role": "user", "content": [{"type": "document", "source": source}]}
    reply = gateway.send(MESSAGES, {"messages": [message], "max_tokens": 9})
    assert reply.status == 413
    assert "worker died" not in caplog.text


_TEXTS = st.text('a "\\{[:', max_size=200)
_VALUES = st.recursive(
    _TEXTS,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["url", "file_data", "text"]), inner)
    ),
)


def without_sources(value):
    if isinstance(value, dict):
        kept = {k: "" if k != "text" and isinstance(v, str) else v for k, v in value.items()}
        return {key: without_sources(each) for key, each in kept.items()}
    if isinstance(value, list):
        return list(map(without_sources, value))
    return "a" * len(value)


@given(_VALUES, st.integers(1, 300))
def test_the_meter_measures_alike_wherever_the_blocks_end(value, size):
    text, meter = json.dumps(value, indent=1).encode(), JsonMeter(MIB)
    for at in range(0, len(text), size):
        meter.feed(text[at : at + size], last=at + size >= len(text))
    plain = json.dumps(without_sources(value), separators=(",", ":"))
    assert meter.text_bytes == len(plain)
    assert meter.objects == plain.count("{") + plain.count("[")


def test_a_run_of_answers_is_joined_with_work_in_proportion_to_its_length():
    def calls(count):
        reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
        items = [reasoning, {"role": "assistant", "content": "a"}, call] * count
        decoded = decode_responses(json.dumps({"input": items}).encode(), 16 * MIB)
        return counting_calls(lambda: request_for(decoded, decoded.items, 16 * MIB))

    assert calls(1000) < 11 * calls(100)
