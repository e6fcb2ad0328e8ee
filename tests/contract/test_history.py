"""Histories and fields that vLLM would refuse, ignore or misread reach the real prompt."""

import pytest

from tests.contract.prompts import prompt_of
from tests.support.calls import CITY
from tests.support.media import user

pytestmark = pytest.mark.launch("bare", "parsers")


def called(*arguments):
    calls = [
        {"id": str(at), "type": "function", "function": {"name": "weather", "arguments": text}}
        for at, text in enumerate(arguments)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def test_results_are_printed_in_the_order_of_their_calls(gateway, vllm):
    history = user(), called("{}", "{}", "{}"), result("2", "Sleet"), result("1", "Rain")
    prompt, _ = prompt_of(gateway, vllm, *history)
    assert prompt.index("No result") < prompt.index("Rain") < prompt.index("Sleet")


def test_half_an_emoji_does_not_reach_the_tokenizer(gateway, vllm):
    history = user(), called('{"city": "a\\ud83d b"}'), result("0", "a\ud83d b")
    assert prompt_of(gateway, vllm, *history)[0].count("a\ufffd b") == 2


def test_functions_and_their_history_are_printed(gateway, vllm):
    call = {"name": "weather", "arguments": '{"city": "Oban"}'}
    prompt, _ = prompt_of(
        gateway,
        vllm,
        user(),
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "weather", "content": "Rain"},
        functions=[{"name": "tide", "parameters": CITY}],
    )
    assert prompt.index("tide") < prompt.index("Oban") < prompt.index("Rain")
    assert "None" not in prompt


@pytest.mark.parametrize("n", [1, 2])
def test_a_top_p_of_0_is_accepted(gateway, n):
    assert gateway.chat(top_p=0, n=n, vllm_xargs={"reply": "ok"}).status == 200
