"""Streams that outlive their backend. tests/contract/test_resume.py has the same on real vLLM."""

import json
from contextlib import ExitStack

import pytest

from gateway.engine import resumable
from tests.server.test_reference_cycles import retained  # noqa: F401
from tests.support import media
from tests.support.continuing import HEADER, Continuing
from tests.support.cuts import CASES, OFF, SLACK, assert_resumes, cut_fleet, streamed
from tests.support.faults import streams
from tests.support.media import part, user
from tests.support.replies import TIDE, markup
from tests.support.serving import wait_until
from tests.support.stand_in import delta

TURN = "<think>\nOne two three\n</think>\nFour five six seven eight nine ten"
ANSWER = "Four five six seven eight nine ten"
IN_REASONING, IN_ANSWER = 3, 9
JSON = {"response_format": {"type": "json_object"}}
KINDS = {
    "raw": ({}, {"reasoning_parser": False, "tool_parser": False}),
    "parsers": ({"parsers": True}, {"reasoning_parser": True, "tool_parser": True}),
    "lists": ({"content_format": "openai"}, {"template_prints_lists": True, "tool_parser": False}),
}


def _starter(stack):
    def start(*servers, **config):
        """Each server is a kind, or a stand-in with its config keys."""
        entries = []
        for server in servers:
            if isinstance(server, str):
                server = Continuing(**KINDS[server][0]), KINDS[server][1]
            stack.callback(server[0].start().stop)
            entries.append({"url": server[0].url, **server[1]})
        return stack.enter_context(cut_fleet(*entries, **config))

    return start


@pytest.fixture
def fleet():
    with ExitStack() as stack:
        yield _starter(stack)


@pytest.fixture(scope="module", params=["raw parsers", "parsers lists", "lists raw"])
def mixed(request):
    with ExitStack() as stack:
        yield _starter(stack)(*request.param.split())


@pytest.fixture(scope="module")
def _pair():
    with ExitStack() as stack:
        yield _starter(stack)("parsers", "parsers")


@pytest.fixture
def pair(_pair):
    gateway, first, second = _pair
    first.after, first.how = IN_ANSWER, "error"
    second.streams.clear()
    return gateway, first, second


def content(reply):
    assert reply["error"] is None, reply
    return reply["choices"][0]["content"]


def why_not(reply):
    assert reply["choices"][0]["finish"] == ""
    return reply["error"]["message"].partition("could not be resumed: ")[2]


@pytest.mark.parametrize("name", CASES)
def test_a_reply_that_is_cut_anywhere_is_the_same(mixed, name):
    gateway, first, _ = mixed
    first.how, (fields, turn) = "error", CASES[name]
    if name == "after a tool's result":  # its prompt differs between the content formats
        assert_resumes(gateway, first, turn.replace("{digest}", ""), slack=None, **fields)
    else:
        assert_resumes(gateway, first, turn, slack=SLACK[name], **fields)


@pytest.mark.parametrize("how", ["reset", "end", "error", "stall"])
def test_each_way_to_die_is_resumed_with_the_exact_usage(fleet, how):
    limits = {"silence_s": 1, "first_token_s": 60} if how == "stall" else {}
    gateway, first, _ = fleet("raw", "raw", timeouts=limits)
    whole = streamed(gateway, TURN)
    first.after, first.how = IN_ANSWER, how
    cut = streamed(gateway, TURN)
    assert cut == whole | {"notes": "The reply was resumed on backend 'b', after 'a' failed."}


def test_the_standard_form_is_sent_with_what_is_left_of_each_limit(pair):
    gateway, first, second = pair
    first.after = IN_REASONING
    streamed(gateway, TURN, max_tokens=100, min_tokens=5, thinking_token_budget=20)
    (asked,), (sent,) = first.streams[-1:], second.streams
    assert sent["messages"][1:] == [{"role": "assistant", "content": "<think>\nOne two"}]
    assert (sent["continue_final_message"], sent["add_generation_prompt"]) == (True, False)
    assert (sent["max_tokens"], sent["min_tokens"]) == (98, 3)
    assert sent["thinking_token_budget"] == asked["thinking_token_budget"] - 2


def test_a_reply_that_lacks_only_its_usage_needs_no_model_call(pair):
    gateway, first, second = pair
    first.after = None
    whole = streamed(gateway, TURN)
    first.after = first.events - 2
    cut = streamed(gateway, TURN)
    assert (cut["choices"], cut["usage"]) == (whole["choices"], whole["usage"])
    assert "after the reply's last token" in cut["notes"]
    assert second.streams == []


def test_with_no_count_from_the_server_the_usage_is_called_an_estimate(fleet):
    other = Continuing()
    other.counts = False
    gateway, first, _ = fleet("raw", (other, {}))
    whole = streamed(gateway, TURN)
    first.after = IN_ANSWER
    cut = streamed(gateway, TURN)
    assert cut["usage"] == whole["usage"]  # here a delta is a token
    assert "estimate" in cut["notes"]


def test_what_came_in_one_read_with_an_abort_is_not_lost(fleet):
    broken = Continuing()
    gateway, *_ = fleet((broken, {}), "raw")
    both = "\n\ndata: ".join(map(json.dumps, [delta(content="One two"), delta("abort")]))
    broken.answer = streams(both)
    assert content(streamed(gateway, "<think></think>One two three", **OFF)) == "One two three"


def test_completions_go_on_from_their_text(pair):
    gateway, first, _ = pair
    ask = {"path": "/v1/completions", "prompt": f"{HEADER}Count", "n": 2}
    whole = assert_resumes(gateway, first, "Count" + " a b\n" * 9, **ask)
    assert whole["usage"]["completion_tokens"] == 2 * 16


def test_a_completions_stop_string_may_span_the_cut(pair):
    gateway, first, _ = pair
    first.after = 2
    ask = {"path": "/v1/completions", "prompt": HEADER, "include_stop_str_in_output": True}
    assert content(streamed(gateway, "a THE END b c", stop="THE END", **ask)) == "a THE END"


@pytest.mark.parametrize("after", [IN_REASONING, IN_ANSWER])
def test_responses_and_messages_are_one_stream(pair, after):
    gateway, first, second = pair
    first.after, asked = after, {"model": "omni", "stream": True, "vllm_xargs": {"turn": TURN}}
    response = gateway.send("/v1/responses", asked | {"input": "Hi"}).named_events[-1]["response"]
    asked |= {"messages": [user()], "max_tokens": 2000, "thinking": {"type": "adaptive"}}
    events = gateway.send("/v1/messages", asked).named_events
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    texts = ["".join(each.get(key, "") for each in deltas) for key in ("thinking", "text")]
    assert [item["content"][0]["text"] for item in response["output"]] == ["One two three", ANSWER]
    assert texts == ["One two three", ANSWER]
    assert sum(event["type"] == "content_block_start" for event in events) == 2
    assert response["usage"]["output_tokens"] == events[-2]["usage"]["output_tokens"] == 14
    assert len(second.streams) == 2


@pytest.mark.parametrize("fields", [JSON, {"tools": [TIDE], "tool_choice": "required"}])
def test_a_grammar_is_resumed_in_the_reasoning(pair, fields):
    gateway, first, _ = pair
    answer = markup("Oban", 2) if "tools" in fields else '{"a": 1}'
    first.after = None
    whole = streamed(gateway, turn := f"<think>\nOne two three</think>{answer}", **fields)
    first.after = IN_REASONING
    assert streamed(gateway, turn, **fields)["choices"] == whole["choices"]


def test_half_of_a_forced_call_is_written_again(pair):
    gateway, _, second = pair
    turn = f"<think>\nGo</think>{markup('Oban', 2)}"
    reply = streamed(gateway, turn, tools=[TIDE], tool_choice="required")
    assert reply["choices"][0]["calls"].count("Oban") == 1
    assert second.streams[0]["messages"][-1]["content"] == "<think>\nGo"


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        (JSON, "a grammar cannot start in the middle"),
        ({"guided_regex": ".*"}, "a grammar cannot start in the middle"),
        ({"echo": True}, "the request has echo"),
        ({"n": 17}, "it has 17 choices"),
    ],
)
def test_what_cannot_be_right_fails_with_the_reason(pair, fields, why):
    gateway, first, second = pair
    first.after *= fields.get("n", 1)
    assert why_not(streamed(gateway, TURN, **fields)).startswith(why)
    assert second.streams == []


def test_what_is_kept_is_bounded(pair, monkeypatch):
    monkeypatch.setattr(resumable, "MAX_KEPT_BYTES", 10)
    assert why_not(streamed(pair[0], TURN)) == "it is over 10 bytes."


def test_another_model_behind_the_same_name_does_not_continue_it(fleet):
    ours, theirs = ((Continuing(model=name), {"serves": "any"}) for name in ("omni", "other"))
    gateway, first, second = fleet(ours, theirs)
    first.after = IN_ANSWER
    assert "same model" in why_not(streamed(gateway, TURN, model="any"))
    assert second.streams == []


def test_a_server_that_starts_again_doubles_nothing(fleet):
    deaf = Continuing()
    gateway, first, *_ = fleet("raw", (deaf, {}), "raw")
    deaf.answer = streams(*(delta(content=c) for c in TURN[len("<think>\n") :]), delta("stop"))
    first.after = IN_ANSWER
    reply = streamed(gateway, TURN)
    assert content(reply) == ANSWER
    assert "backend 'c'" in reply["notes"]


@pytest.mark.parametrize(("most", "calls"), [(0, 1), (1, 2), (2, 3), (3, 4)])
def test_it_is_resumed_at_most_so_many_times(fleet, most, calls):
    gateway, *cutters = fleet("parsers", "raw", "parsers", "raw", routing={"max_resumes": most})
    whole = streamed(gateway, TURN)
    cutters[0].streams.clear()
    for cutter in cutters[:3]:
        cutter.after, cutter.how = 4, "error"
    reply = streamed(gateway, TURN)
    assert sum(len(cutter.streams) for cutter in cutters) == calls
    assert (reply["error"] is None) == (most == 3)
    assert most < 3 or (reply["choices"], reply["usage"]) == (whole["choices"], whole["usage"])


def test_a_request_that_kills_two_backends_at_one_point_gets_no_third(fleet):
    gateway, first, second, third = fleet("raw", "raw", "raw")
    first.after, second.after, first.dies, second.dies = IN_ANSWER, 1, True, True
    assert "two backends have died" in why_not(streamed(gateway, TURN))
    assert third.streams == []


def test_a_key_is_charged_what_the_usage_says(fleet):
    keys = [{"name": "team", "key": "secret-key", "tokens_per_minute": 10**6}]
    gateway, first, _ = fleet("raw", "raw", keys=keys)
    first.after, client = IN_ANSWER, gateway.with_key("secret-key")
    usage = streamed(client, TURN)["usage"]
    assert wait_until(lambda: client.metric("key_tokens_total")) == usage["total_tokens"]


def test_a_roomier_backend_gets_the_same_media_and_a_smaller_one_none(fleet):
    small, large, tiny = (Continuing(max_model_len=size) for size in (3000, 60000, 2000))
    fast = {"gateway": {"prefer": "fast"}, "max_tokens": 50}
    gateway, first, second, third = fleet((small, {}), (tiny, {}), (large, {}))
    first.after = IN_ANSWER
    reply = streamed(gateway, TURN, messages=[user(part("image", media.image(2000, 2000)))], **fast)
    assert content(reply) == ANSWER
    assert "shrunk" in reply["notes"]
    assert second.streams == []
    assert third.streams[0]["messages"][0] == first.streams[0]["messages"][0]


@pytest.mark.parametrize("fields", [{}, JSON], ids=["resumed", "not resumed"])
def test_a_cut_request_is_freed_at_once(pair, retained, fields):  # noqa: F811
    assert (streamed(pair[0], TURN, **fields)["error"] is None) == (not fields)
    assert not retained()


def test_an_unknown_familys_finished_reasoning_goes_in_its_own_field(fleet):
    keys = {"family": "generic", "thinking": True, "reasoning_parser": True}
    gateway, first, second = fleet(*((Continuing(parsers=True), keys) for _ in "ab"))
    for first.after in (IN_REASONING, IN_ANSWER):
        streamed(gateway, TURN)
    in_reasoning, in_answer = (body["messages"][-1] for body in second.streams)
    assert in_reasoning == {"role": "assistant", "content": "<think>\nOne two"}
    assert (in_answer["reasoning"], in_answer["content"]) == ("One two three\n", "\nFour five")
