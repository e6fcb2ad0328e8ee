"""Media that vLLM's cache has lost track of is sent again under a new id."""

from pathlib import Path

import pytest

from gateway.backends.base import Attachment
from gateway.backends.vllm import media_ids
from gateway.backends.vllm.media_ids import MediaIds, media_parts
from tests.support import media
from tests.support.faults import ROLE, fails, states, streams
from tests.support.media import part, user
from tests.support.stand_in import StandIn, delta

PICTURE = user(part("image", media.image()))
ERROR = {"error": {"message": "Internal server error", "code": 500}}
USAGE = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 0, "total_tokens": 1}}


def ids_in(body):
    return [each.get("uuid") for each in media_parts(body)]


def payload(*digests, **fields):
    urls = ({"url": Attachment(Path(), digest)} for digest in digests)
    parts = [{"type": "video_url", "video_url": url} for url in urls]
    return {"messages": [{"role": "user", "content": parts}], **fields}


def test_an_image_of_a_refused_request_works_afterwards_and_keeps_its_id(start):
    backend = StandIn()
    gateway = start(backend)
    assert gateway.chat(PICTURE, temperature=-1).status == 400
    backend.requests.clear()
    assert [gateway.chat(PICTURE).status for _ in range(2)] == [200, 200]
    failed, retried, later = map(ids_in, backend.requests)
    assert failed == [None]
    assert retried != [None]
    assert later == retried


@pytest.mark.parametrize("ending", [[ERROR, "[DONE]"], [USAGE, "[DONE]"]], ids=["0.35", "0.20"])
def test_a_stream_that_fails_before_any_output_is_retried_unseen(start, ending):
    backend = StandIn()
    gateway = start(backend, breaker={"failures": 1})

    async def once(request):
        backend.answer = None
        return await streams(ROLE, *ending)(request)

    backend.answer = once
    events = gateway.chat(PICTURE, stream=True).events
    assert (
        "".join(c["delta"].get("content") or "" for e in events for c in e["choices"]) == "Hello."
    )
    assert states(gateway) == {"a": "up"}


@pytest.mark.parametrize(
    ("message", "answer", "tries"),
    [
        (PICTURE, fails(500), 2),
        (PICTURE, fails(502), 1),
        (PICTURE, fails(400), 1),
        (PICTURE, streams(ROLE, delta(content="Hm"), ERROR), 1),
        (user(), fails(500), 1),
    ],
    ids=["500", "502", "400", "after output", "no media"],
)
def test_only_a_500_before_output_for_media_is_retried_and_only_once(start, message, answer, tries):
    backend = StandIn()
    gateway = start(backend)
    backend.answer, before = answer, len(backend.requests)
    assert b'"error"' in gateway.chat(message, stream=True).data
    assert len(backend.requests) - before == tries


def test_an_id_stands_for_one_content_with_one_set_of_frame_times():
    ids, timed = MediaIds(), {"media_io_kwargs": {"video": {"frames_indices": [0, 500]}}}
    ids.renew(payload("a", "b", **timed))
    first, second, new = ids_in(ids.apply(payload("a", "b", "c", **timed)))
    assert len({first, second, None}) == 3
    assert new is None
    assert ids_in(ids.apply(payload("a"))) == [None]


def test_the_ids_used_least_recently_are_forgotten(monkeypatch):
    monkeypatch.setattr(media_ids, "MAX_IDS", 2)
    ids = MediaIds()
    ids.renew(payload("a", "b"))
    ids.apply(payload("a"))
    ids.renew(payload("c"))
    assert [each is None for each in ids_in(ids.apply(payload("a", "b", "c")))] == [0, 1, 0]
