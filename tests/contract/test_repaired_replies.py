"""Copied escapes, wrong tags and continued reasoning come out right on real servers."""

import re

import pytest

from tests.contract.prompts import prompt_of
from tests.support.replies import TIDE, ask, markup

both_ways = pytest.mark.parametrize("stream", [False, True])
pytestmark = pytest.mark.launch("bare", "parsers")


@both_ways
def test_a_copy_of_an_escaped_word_arrives_as_the_user_wrote_it(gateway, stream):
    text, copy = "<s>old</s>", "<\u200bs>old<\u200b/s>"
    script = {"reply": f"{copy}</think>{copy}\n{markup(copy, 2)}"}
    messages = [{"role": "user", "content": text}]
    got = ask(gateway, stream=stream, messages=messages, tools=[TIDE], vllm_xargs=script)
    assert got == [(text, text, [("get_tide", {"port": text, "days": 2})], "tool_calls")]


@both_ways
def test_a_copy_of_what_the_prompt_holds_loses_no_special_token(gateway, vllm, stream):
    text = "Use <img>, <image>, <so_embedding> or <unk>, and close with </img>."
    messages = [{"role": "user", "content": text}]
    shown = re.search("Use .*", prompt_of(gateway, vllm, *messages)[0])[0].partition("<|im_end")[0]
    got = ask(gateway, stream=stream, messages=messages, vllm_xargs={"reply": f"</think>{shown}"})
    assert got == [("", text, [], "stop")]


@both_ways
@pytest.mark.parametrize("tag", ['="port">\n', "=port\n", "=port=", ' name="port">'])
def test_a_wrong_tag_is_repaired(gateway, stream, tag):
    script = {"reply": "Go.</think>" + markup("Oban", 2).replace("=port>\n", tag)}
    got = ask(gateway, stream=stream, tools=[TIDE], vllm_xargs=script)
    assert got == [("Go.", "", [("get_tide", {"port": "Oban", "days": 2})], "tool_calls")]


@both_ways
@pytest.mark.parametrize("thinking", [False, True])
def test_a_prefill_that_leaves_its_reasoning_open_is_continued(gateway, stream, thinking):
    prefill = {"role": "assistant", "content": "<think>\nSeven sixes make"}
    got = ask(
        gateway,
        stream=stream,
        messages=[{"role": "user", "content": "Eggs?"}, prefill],
        continue_final_message=True,
        add_generation_prompt=False,
        enable_thinking=thinking,
        vllm_xargs={"reply": " forty-two.\n</think>\nThere are 42."},
    )
    assert got == [("forty-two.", "There are 42.", [], "stop")]
