"""The card's max_tokens works on a server whose whole context is smaller."""

import json
from pathlib import Path

import pytest

from tests.support import media
from tests.support.media import part, user
from tests.support.refusals import CONTEXT
from tests.support.replies import TIDE

pytestmark = pytest.mark.launch("bare")
# About 2,000 tokens of long words, which the gateway takes for more.
LICENCE = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
PROMPTS = {
    "a word": lambda: {"messages": [user()]},
    "one tool": lambda: {"messages": [user(text="Tide in Oban?")], "tools": [TIDE]},
    "overestimated": lambda: {"messages": [user(text=LICENCE * 6)]},
    "estimated over the context": lambda: {"messages": [user(text=LICENCE * 7)]},
    "underestimated": lambda: {"messages": [user(text="q z x " * 3000)]},
    "an image": lambda: {"messages": [user(part("image", media.image()), text=LICENCE * 6)]},
}


def limit_and_room(reply):
    """The max_tokens that reached the engine, and what the real prompt left of the context."""
    assert reply.status == 200, reply.data
    limit = json.loads(reply.json["choices"][0]["message"]["content"])["max_tokens"]
    return limit, CONTEXT - reply.json["usage"]["prompt_tokens"]


@pytest.mark.parametrize("asked", [20480, 16000, 8000, 1000])
@pytest.mark.parametrize("name", PROMPTS)
def test_a_reply_may_use_all_that_was_asked_and_is_free(gateway, name, asked):
    fields = PROMPTS[name]() | {"max_tokens": asked, "enable_thinking": False}
    limit, room = limit_and_room(gateway.send("/v1/chat/completions", fields))
    assert min(asked, room - 16) <= limit <= min(asked, room)


def test_the_note_gives_the_true_room(gateway):
    reply = gateway.chat(user(text=LICENCE * 6), max_tokens=20480, enable_thinking=False)
    _, room = limit_and_room(reply)
    assert f"max_tokens was lowered from 20480 to {room} " in reply.notes


def test_media_is_fitted_beside_text_that_only_a_kwarg_keeps_in_the_prompt(gateway):
    history = user(), {"role": "assistant", "content": "Hm.", "reasoning": LICENCE * 7}
    kwargs = {"truncate_history_thinking": False}
    picture = user(part("image", media.image(1600, 1600)))
    assert "shrunk" in gateway.chat(*history, picture, chat_template_kwargs=kwargs).notes


def test_responses_takes_a_large_limit_with_a_tool(gateway):
    tool = {"type": "function", **TIDE["function"]}
    body = {"input": "Tide in Oban?", "tools": [tool], "max_output_tokens": 32000}
    assert gateway.send("/v1/responses", body).status == 200


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 100}, {"max_tokens": 20480}], ids=str)
def test_text_that_cannot_fit_gets_openais_code(gateway, fields):
    reply = gateway.chat(user(text=LICENCE * 10), **fields)
    assert reply.error[:2] == (400, "context_length_exceeded")
