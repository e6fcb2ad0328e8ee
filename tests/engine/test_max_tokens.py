"""A max_tokens that the context cannot hold is fitted, and is neither refused nor starved."""

import pytest

from tests.support import media
from tests.support.media import part, user
from tests.support.replies import TIDE
from tests.support.stand_in import StandIn

CONTEXT = 4096
# The gateway counts punctuation, and the stand-in does not; it escapes ü, and the gateway does not.
PROMPTS = {
    "a word": {"messages": [user()]},
    "a tool": {"messages": [user()], "tools": [TIDE]},
    "overestimated": {"messages": [user(text="-" * 9000)]},
    "estimated over the context": {"messages": [user(text="-" * 14000)]},
    "underestimated": {"messages": [user(text="ü" * 1000)]},
    "an image": {"messages": [user(part("image", media.image()), text="-" * 14000)]},
}


@pytest.fixture(scope="module")
def small(module_start):
    backend = StandIn(max_model_len=CONTEXT, parsers=True)
    return module_start(backend), backend


def ask(small, fields, *, counts=True):
    """The reply, the body that the backend accepted, and the room that its prompt left."""
    gateway, backend = small
    backend.counts = counts
    reply = gateway.send("/v1/chat/completions", fields)
    assert reply.status == 200, reply.data
    return reply, backend.requests[-1], CONTEXT - reply.json["usage"]["prompt_tokens"]


@pytest.mark.parametrize("asked", [20480, 4000, 1500, 100])
@pytest.mark.parametrize("name", PROMPTS)
def test_a_reply_may_use_all_that_was_asked_and_is_free(small, name, asked):
    reply, body, room = ask(small, PROMPTS[name] | {"max_tokens": asked})
    assert min(asked, room - 8) <= body["max_tokens"] <= min(asked, room)
    assert ("max_tokens was lowered" in reply.notes) == (body["max_tokens"] < asked)


@pytest.mark.parametrize("key", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize("asked", [20480, 4000, 1500, 100])
@pytest.mark.parametrize("name", [name for name in PROMPTS if name != "an image"])
def test_with_no_count_the_limit_is_left_out_only_if_it_cannot_be_reached(small, name, asked, key):
    reply, body, room = ask(small, PROMPTS[name] | {key: asked}, counts=False)
    assert body.get(key) == (asked if asked <= room else None)
    assert ("max_tokens was lowered" in reply.notes) == (asked > room)


def test_the_automatic_thinking_budget_follows_the_true_room(small):
    _, body, room = ask(small, PROMPTS["overestimated"] | {"max_tokens": 20480})
    assert body["thinking_token_budget"] == room - room // 5


def test_a_limit_that_fits_by_the_estimate_costs_no_count(small):
    gateway, backend = small
    before = len(backend.requests)
    assert gateway.chat(max_tokens=1000).status == 200
    assert len(backend.requests) == before + 1


def test_the_plan_gives_the_same_note_as_the_reply(small):
    reply, *_ = ask(small, {"messages": [user()], "max_tokens": 20480})
    assert small[0].plan(user(), max_tokens=20480).notes == reply.notes


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("limit", [None, 100, 20480])
def test_text_that_cannot_fit_gets_openais_code_after_few_tries(small, limit, counts):
    gateway, backend = small
    backend.counts, before = counts, len(backend.requests)
    reply = gateway.chat(user(text="word " * 4000), max_tokens=limit)
    assert reply.error[:2] == (400, "context_length_exceeded")
    assert len(backend.requests) - before <= 4


def test_responses_gives_that_code_too(small):
    reply = small[0].send("/v1/responses", {"input": "word " * 4000})
    assert reply.error[:2] == (400, "context_length_exceeded")
