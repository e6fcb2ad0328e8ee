"""Media of an answered turn that cannot be read is left out, with a note."""

import json
from functools import partial

import pytest

from tests.support import media
from tests.support.conversations import ANSWER, ASK, calls, result, says
from tests.support.media import part, user
from tests.support.serving import refusal

WHOLE = media.image(640, 480)
BROKEN = {
    "an error page": part("image", b"<html>Gone</html>"),
    "half an image": part("image", WHOLE[: len(WHOLE) // 2]),
    "half a video": part("video", media.video()[:900]),
    "no base64": part("audio", "data:audio/wav;base64,%%%"),
    "a damaged PDF": media.file(b"%PDF-1.7\nnothing", "a.pdf"),
    "a file outside the allowed folders": part("image", "file:///nowhere/a.png"),
}
each_fault = pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)


@pytest.fixture
def chat(gateway):
    return partial(gateway.chat, model="omni")


@each_fault
def test_the_conversation_goes_on_with_the_media_that_can_be_read(chat, backend, broken):
    reply = chat(user(part("image", WHOLE), broken, broken), ANSWER, ASK)
    for index in (1, 2):
        assert f"messages[0].content[{index}]: this earlier " in reply.notes
    assert [item.data for item in backend.seen] == [WHOLE]
    assert json.dumps(backend.requests[-1]).count("could not be read") == 2


@each_fault
def test_it_may_be_the_only_media(chat, broken):
    assert "since it cannot be read" in chat(user(broken), ANSWER, ASK).notes


@pytest.mark.parametrize("rest", [[ANSWER, ASK], [ASK]], ids=len)
def test_it_may_be_in_a_tool_result(chat, rest):
    history = ASK, calls("", "a"), result("a", [BROKEN["an error page"]]), *rest
    assert "The file is an HTML page" in chat(*history).notes


@each_fault
def test_a_new_turns_media_is_still_refused(chat, broken):
    reply = chat(user(broken), ANSWER, user(broken))
    assert refusal(reply).startswith("messages[2].content[0]: ")


@pytest.mark.parametrize(
    ("rest", "fields"),
    [
        ([ANSWER, ASK], {"gateway": {"overflow": "reject"}}),
        ([says("assistant", "It is")], {"continue_final_message": True}),
    ],
    ids=["reject", "prefill"],
)
def test_it_is_refused_if_nothing_may_be_lost_or_nothing_was_answered(chat, rest, fields):
    reply = chat(user(BROKEN["an error page"]), *rest, **fields)
    assert refusal(reply).startswith("messages[0].content[0]: ")


def test_a_stored_response_can_be_continued_without_it(gateway, backend):
    image = {"type": "input_image", "image_url": BROKEN["an error page"]["image_url"]["url"]}
    history = [says("user", [image]), says("assistant", "I cannot open it."), ASK]
    first = gateway.send("/v1/responses", {"model": "omni", "input": history})
    assert "since it cannot be read" in first.notes
    follow_up = {"model": "omni", "input": "Thanks.", "previous_response_id": first.json["id"]}
    assert gateway.send("/v1/responses", follow_up).status == 200
    assert "could not be read" in json.dumps(backend.requests[-1])
