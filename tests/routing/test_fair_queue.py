"""Keys take turns at a full backend, as their clients see it."""

import pytest

from tests.support import media
from tests.support.faults import Turns, queued
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn


@pytest.fixture
def team(start):
    """A backend with one slot, and clients for the keys "heavy" and "light"."""
    answer = Turns()

    def team(light=None, **config):
        backend = StandIn()
        keys = [
            {"name": "heavy", "key": "heavy"},
            {"name": "light", "key": "light", **(light or {})},
        ]
        gateway = start((backend, {"max_in_flight": 1}), keys=keys, **config)
        backend.answer = answer
        return answer, gateway.with_key("heavy"), gateway.with_key("light")

    yield team
    answer.allow()


def backlog(threads, client, name, count, *messages, then_queued):
    replies = [threads.submit(client.chat, *messages, user=name) for _ in range(count)]
    wait_until(lambda: queued(client) == then_queued)
    return replies


def test_a_question_passes_another_keys_backlog(team, threads):
    answer, heavy, light = team()
    replies = backlog(threads, heavy, "heavy", 20, then_queued=19)
    replies += backlog(threads, light, "light", 1, then_queued=20)
    answer.allow()
    assert {reply.result().status for reply in replies} == {200}
    assert answer.users.index("light") == 1


def test_a_later_band_waits_for_all_of_an_earlier_one(team, threads):
    answer, heavy, light = team({"priority": 1})
    replies = backlog(threads, heavy, "heavy", 2, then_queued=1)
    replies += backlog(threads, light, "light", 1, then_queued=2)
    replies += backlog(threads, heavy, "heavy", 5, then_queued=7)
    answer.allow()
    assert {reply.result().status for reply in replies} == {200}
    assert answer.users[-1] == "light"


def test_a_key_is_charged_for_its_media(team, threads):
    answer, heavy, light = team()
    replies = backlog(threads, heavy, "video", 3, user(part("video", media.video())), then_queued=2)
    replies += backlog(threads, light, "text", 10, then_queued=12)
    answer.allow()
    assert {reply.result().status for reply in replies} == {200}
    assert answer.users == ["video", *["text"] * 10, "video", "video"]


def test_a_full_queue_makes_room_for_another_key(team, threads):
    answer, heavy, light = team(routing={"max_queue": 3})
    replies = backlog(threads, heavy, "heavy", 4, then_queued=3)
    question = threads.submit(light.chat)
    (refused,) = wait_until(lambda: [reply.result() for reply in replies if reply.done()])
    assert refused.error[:2] == (429, "queue_full")
    assert "retry-after" in refused.headers
    answer.allow()
    assert question.result().status == 200


def test_with_several_keys_a_backend_with_no_limit_is_named_in_the_log(start, caplog):
    keys = [{"name": name, "key": name} for name in ("one", "two")]
    start(StandIn(), (StandIn(), {"max_in_flight": 8}), keys=keys)
    assert "only on a backend with max_in_flight. Set it for a, to" in caplog.text
