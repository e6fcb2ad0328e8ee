"""Each tool result is read as the answer to its own call, though templates print no call ids."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.families.template import texts_of
from gateway.formats.chat.decode import decode_chat
from gateway.formats.repairs import NOTES
from gateway.formats.tool_results import NO_CALL, NO_RESULT
from tests.support import media

ASK = {"role": "user", "content": "ask"}
ANSWER = {"role": "assistant", "content": "answer"}


def calls(*ids):
    """An assistant message whose calls are to f0, f1 and so on."""
    functions = ({"name": f"f{at}", "arguments": "{}"} for at in range(len(ids)))
    listed = [{"id": id_, "function": f} for id_, f in zip(ids, functions, strict=True)]
    return {"role": "assistant", "content": "calls", "tool_calls": listed}


def result(call_id, content=None, **keys):
    return {"role": "tool", "tool_call_id": call_id, "content": content or call_id, **keys}


def decode(messages):
    return decode_chat(json.dumps({"messages": messages}).encode(), 2**24)


def texts(request):
    return ["\n".join(texts_of(message)) for message in request.messages]


# Name -> the messages, the text of each one that is sent, and the repairs.
HISTORIES = {
    "in order": ([calls("a", "b"), result("a"), result("b")], ["calls", "a", "b"], set()),
    "reversed": (
        [calls("a", "b"), result("b"), result("a")],
        ["calls", "a", "b"],
        {"result_order"},
    ),
    "ids that each turn uses again": (
        [
            *(calls("a", "b"), result("b", "b1"), result("a", "a1")),
            *(calls("b", "a"), result("a", "a2"), result("b", "b2")),
        ],
        ["calls", "a1", "b1", "calls", "b2", "a2"],
        {"result_order"},
    ),
    "one id for two calls": (
        [calls("a", "b", "a"), result("a", "1"), result("a", "2"), result("b")],
        ["calls", "1", "b", "2"],
        {"result_order"},
    ),
    "the first is missing": (
        [calls("a", "b", "c"), result("b"), result("c")],
        ["calls", NO_RESULT, "b", "c"],
        {"result_missing"},
    ),
    "the last is missing": (
        [calls("a", "b"), result("a"), ASK],
        ["calls", "a", NO_RESULT, "ask"],
        {"result_missing"},
    ),
    "a missing result whose id is used again": (
        [calls("a", "b"), result("b"), calls("a"), result("a")],
        ["calls", NO_RESULT, "b", "calls", "a"],
        {"result_missing"},
    ),
    "a call that user text answers": ([calls("a"), ASK], ["calls", "ask"], set()),
    "a result twice": (
        [calls("a", "b"), result("a", "1"), result("a", "2"), result("b")],
        ["calls", "1\n2", "b"],
        {"result_repeated"},
    ),
    "an unknown id among known ones": (
        [calls("a", "b"), result("x"), result("b")],
        ["calls", NO_RESULT, "b", f"{NO_CALL}\nx"],
        {"result_order", "result_missing", "result_labelled"},
    ),
    "only unknown ids": (
        [calls("a", "b"), result("x"), result("y")],
        ["calls", "x", "y"],
        {"result_id"},
    ),
    "more unknown ids than calls": (
        [calls("a"), result("x"), result("y")],
        ["calls", "x", f"{NO_CALL}\ny"],
        {"result_id", "result_labelled"},
    ),
    "no ids": (
        [calls("", None), result("", "1"), result(None, "2")],
        ["calls", "1", "2"],
        set(),
    ),
    "names in place of ids": (
        [calls("a", "b"), result(None, "b", name="f1"), result(None, "a", name="f0")],
        ["calls", "a", "b"],
        {"result_order"},
    ),
    "a user message between": (
        [calls("a", "b"), result("b"), ASK, result("a")],
        ["calls", "a", "b", "ask"],
        {"result_order"},
    ),
    "a message for each call": (
        [calls("a"), calls("b"), result("b"), result("a")],
        ["calls", "a", "calls", "b"],
        {"result_order"},
    ),
    "a message for each call, and one result": (
        [calls("a"), calls("b"), result("b")],
        ["calls", NO_RESULT, "calls", "b"],
        {"result_missing"},
    ),
    "a result that comes a turn late": (
        [calls("a", "b"), result("b"), calls("c"), result("a"), result("c")],
        ["calls", "a", "b", "calls", "c"],
        {"result_order"},
    ),
    "a result after the last answer": (
        [calls("a", "b"), result("b"), ANSWER, result("a")],
        ["calls", NO_RESULT, "b", "answer", "[This is the result of the earlier call f0 {}]\na"],
        {"result_missing", "result_labelled"},
    ),
    "a result before its call": (
        [ASK, result("b"), calls("a", "b"), result("a")],
        ["ask", "calls", "a", "b"],
        {"result_order"},
    ),
    "a history that is cut before a result": (
        [result("a", "old"), ASK, calls("a"), result("a")],
        ["old", "ask", "calls", "a"],
        set(),
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_results_follow_their_calls_and_each_change_has_a_note(name):
    messages, sent, repairs = HISTORIES[name]
    request = decode(messages)
    assert texts(request) == sent
    assert set(request.repairs) == repairs
    assert set(request.notes) == {NOTES[repair] for repair in repairs}


@given(st.lists(st.permutations("abcde"), min_size=1, max_size=3), st.sets(st.sampled_from("abcd")))
def test_any_order_with_any_gaps_gives_each_call_its_own_result(orders, missing):
    messages, expected = [], []
    for turn, order in enumerate(orders):
        messages.append(calls(*"abcde"))
        messages += [result(id_, f"{id_}{turn}") for id_ in order if id_ not in missing]
        expected += ["calls", *(NO_RESULT if id_ in missing else f"{id_}{turn}" for id_ in "abcde")]
    assert texts(decode(messages)) == expected


IDS = st.sampled_from(["a", "b", "c", "", None])
MESSAGES = st.one_of(
    st.sampled_from([ASK, ANSWER]),
    st.lists(IDS, min_size=1, max_size=3).map(lambda ids: calls(*ids)),
    st.builds(result, IDS, name=st.sampled_from(["f0", "f1", None])),
)


@given(st.lists(MESSAGES, min_size=1, max_size=10))
def test_no_message_of_any_history_is_lost_or_repeated(messages):
    numbered = [message | {"content": str(at)} for at, message in enumerate(messages)]
    lines = "\n".join(texts(decode(numbered))).split("\n")
    assert sorted(int(line) for line in lines if line.isdigit()) == list(range(len(messages)))


def test_a_result_that_is_made_up_or_has_no_id_gets_its_calls_id():
    request = decode([calls("a", "b"), result(None, "b", name="f1")])
    assert [message.parts[0].call_id for message in request.messages[1:]] == ["a", "b"]


def test_a_results_media_moves_with_it(gateway, backend):
    wide, tall = (media.part("image", media.image(*size)) for size in ((640, 480), (480, 640)))
    gateway.chat(ASK, calls("a", "b"), result("b", [tall]), result("a", [wide]), model="omni")
    pictures = [item.pictures[0] for item in backend.seen]
    assert [picture.width > picture.height for picture in pictures] == [True, False]


def test_a_forms_file_is_attached_though_results_were_added_before_it(gateway, backend):
    request = json.dumps({"model": "omni", "messages": [ASK, calls("a", "b"), result("b")]})
    gateway.form("/v1/chat/completions", ("request", request), ("file", ("a.jpg", media.image())))
    assert [item.data for item in backend.seen] == [media.image()]


def test_a_stored_conversation_is_ordered_on_every_later_turn(sdk, backend):
    call = "<tool_call>\n<function=f>\n</function>\n</tool_call>\n"
    common = {"model": "omni", "tools": [{"type": "function", "name": "f"}]}
    script = {"vllm_xargs": {"reply": f"</think>{call * 3}"}}
    first = sdk.responses.create(input="Go", extra_body=script, **common)
    outputs = [
        {"type": "function_call_output", "call_id": first.output[at].call_id, "output": str(at)}
        for at in (2, 1)
    ]
    second = sdk.responses.create(input=outputs, previous_response_id=first.id, **common)
    sdk.responses.create(input="And?", previous_response_id=second.id, **common)
    for sent in backend.requests[-2:]:
        results = [message["content"] for message in sent["messages"] if message["role"] == "tool"]
        assert results == [NO_RESULT, "1", "2"]


def test_a_responses_output_may_name_its_function_in_place_of_its_call(sdk, backend):
    items = [{"type": "function_call", "call_id": n, "name": n, "arguments": ""} for n in "ab"]
    items += [{"type": "function_call_output", "name": name, "output": name} for name in "ba"]
    sdk.responses.create(model="omni", input=[ASK, *items])
    results = backend.requests[-1]["messages"][-2:]
    assert [(r["tool_call_id"], r["content"]) for r in results] == [("a", "a"), ("b", "b")]
