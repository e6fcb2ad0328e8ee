"""The prompt keeps the client's order and history, in both of vLLM's content formats."""

import re

import pytest

from tests.contract.prompts import prompt_of
from tests.support import media
from tests.support.conversations import CONVERSATIONS, LOOP, says, text
from tests.support.media import part, user
from tests.support.prompt import render_prompt
from tests.support.replies import TIDE

# "parsers" has the default format, and "pruning" has `string`.
pytestmark = pytest.mark.launch("parsers", "pruning")
_ITEMS = {
    "[video]": r"(?:Frame \d+ sampled at [^<]*<img>(?:<image>)*</img>\n?)+",
    "[image]": r"<img>(?:<image>)+</img>",
    "[audio]": r"<so_start>(?:<so_embedding>)+<so_end>",
}


def last_turn(gateway, vllm, *parts):
    """The user's turn as a line of words, with a word for each expanded item."""
    prompt, _ = prompt_of(gateway, vllm, says("user", list(parts)))
    for word, pattern in _ITEMS.items():
        prompt = re.sub(pattern, f"{word} ", prompt)
    return " ".join(prompt.rpartition("<|im_start|>user")[2].partition("<|im_end|>")[0].split())


def image(number):
    return part("image", media.image(number=number))


def video(seconds, sound=None):
    return part("video", media.video(seconds, sound=sound))


def test_labels_keep_their_images(gateway, vllm):
    parts = text("A:"), image(1), image(2), text("B:"), image(3), text("Which is better?")
    assert last_turn(gateway, vllm, *parts) == (
        "A: <image 1>[image] <image 2>[image] B: <image 3>[image] Which is better?"
    )


def test_images_before_a_question_are_numbered(gateway, vllm):
    turn = last_turn(gateway, vllm, image(1), image(2), text("Which?"))
    assert turn == "<image 1>[image] <image 2>[image] Which?"


def test_each_soundtrack_follows_its_own_video(gateway, vllm):
    parts = text("One:"), video(1, "tones"), text("Two:"), video(2, "tones"), text("Same?")
    assert last_turn(gateway, vllm, *parts) == "One: [video] [audio] Two: [video] [audio] Same?"


@pytest.mark.parametrize("label", ["Then", "Then:", "Then <", "Then.\n", "Then ", "```"])
def test_kinds_keep_their_order_and_a_video_may_come_last(gateway, vllm, label):
    sound = part("audio", media.audio())
    turn = last_turn(gateway, vllm, sound, text("and"), image(1), text(label), video(1))
    assert turn == f"[audio] and [image] {label.strip()} [video]"


def test_text_parts_do_not_run_together(gateway, vllm):
    assert last_turn(gateway, vllm, text("One"), text("two")) == "One two"


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_history_reads_as_the_template_prints_it_from_strings(gateway, vllm, name):
    fields = dict(CONVERSATIONS[name])
    prompt, _ = prompt_of(gateway, vllm, *fields.pop("messages"), **fields)
    assert prompt.replace("</tool_call><|", "</tool_call>\n<|") == render_prompt(
        CONVERSATIONS[name]
    )


def test_a_system_message_is_never_a_python_list(gateway, vllm):
    rules = "Be brief.\nSay 'no' if unsure."
    prompt, _ = prompt_of(gateway, vllm, says("system", rules), *LOOP, tools=[TIDE])
    assert f"<|im_start|>system\n{rules}" in prompt
    assert "'type': 'text'" not in prompt


def test_media_stays_in_its_own_turn_of_a_history(gateway, vllm):
    turns = user(image(1), video(1)), says("assistant", "Red."), user(image(2), text="And now?")
    prompt, _ = prompt_of(gateway, vllm, *turns, says("assistant", "Blue."), user(text="Sure?"))
    _, _, first, answer, second, *_ = prompt.split("<|im_start|>")
    assert "Frame 1" in first
    assert answer == "assistant\n<think></think>Red.<|im_end|>\n"
    assert second.count("<img>") == 1


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_the_quick_tests_render_a_prompt_as_vllm_does(vllm, name):
    if (body := CONVERSATIONS[name]).get("continue_final_message") and vllm.name == "parsers":
        body = body | {"continue_final_message": False}  # it would be refused
    tokens = vllm.send("/tokenize", body).json["tokens"]
    content_format = "string" if vllm.name == "pruning" else "openai"
    assert vllm.send("/detokenize", {"tokens": tokens}).json["prompt"] == render_prompt(
        body, content_format
    )
