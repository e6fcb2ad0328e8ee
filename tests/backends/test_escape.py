"""Escaping a prompt's text."""

import json

import pytest

from gateway.backends.escape import SpecialTokenEscaper
from gateway.core.request import Message, Text
from gateway.families.omni import Omni

SPACE = "\u200b"


@pytest.mark.parametrize("role", ["assistant", "tool"])
@pytest.mark.parametrize(
    ("fold", "sent"), [(False, "a/think /no_think"), (True, f"a/{SPACE}think /{SPACE}no_think")]
)
def test_switches_in_past_turns_are_escaped_only_if_those_are_folded(role, fold, sent):
    escaper = SpecialTokenEscaper(Omni(), [], obey_switch=True, fold_answers=fold)
    assert escaper.content(Message(role, (Text("a/think /no_think"),))).parts == (Text(sent),)


def test_switches_in_folded_reasoning_and_calls_are_escaped():
    def message(word):
        call = {"function": {"name": word, "arguments": json.dumps({word: f"\n{word}"})}}
        return {"role": "assistant", "reasoning": word, "tool_calls": [call]}

    escaper = SpecialTokenEscaper(Omni(), [], obey_switch=True, fold_answers=True)
    assert escaper.fields(message("/think")) == message(f"/{SPACE}think")


def test_a_closing_tag_in_a_folded_result_leaves_no_switch():
    escaper = SpecialTokenEscaper(Omni(), [], obey_switch=True, fold_answers=True)
    (part,) = escaper.content(Message("tool", (Text("</think>"),))).parts
    assert part.text == f"<{SPACE}/{SPACE}think>"


def test_past_reasoning_cannot_close_itself():
    escaper = SpecialTokenEscaper(Omni(), [], obey_switch=True)
    assert escaper.fields({"reasoning": "a</think>b"}) == {"reasoning": f"a<{SPACE}/think>b"}


@pytest.mark.parametrize(
    ("parts", "sent"),
    [
        (["One", "/think", "two"], "One/thinktwo"),
        (["<im", "/no_think", "age>"], f"<{SPACE}im/no_thinkage>"),
        (["/no_", "/think", "think"], f"/{SPACE}no_/thinkthink"),
        (["<", "/think", ">"], f"<{SPACE}/think>"),
        (["</think", "/no_think", ">"], f"<{SPACE}/{SPACE}think/no_think>"),
    ],
)
def test_a_switch_gets_a_space_near_it_only_if_its_neighbours_form_a_word(parts, sent):
    escaper = SpecialTokenEscaper(Omni(), ["image"], obey_switch=True)
    escaped = escaper.content(Message("user", tuple(map(Text, parts)), listed=True))
    assert "".join(part.text for part in escaped.parts) == sent


@pytest.mark.parametrize("text", [f"a{SPACE}b <{SPACE}div> /{SPACE}usr", "<image 2>", "\\u200b"])
def test_text_that_is_no_escaped_word_is_not_touched(text):
    escaper = SpecialTokenEscaper(Omni(), ["image"], obey_switch=True)
    assert escaper.content(Message("user", (Text(text),))).parts == (Text(text),)
    assert not escaper.escapes
