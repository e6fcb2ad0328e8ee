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
