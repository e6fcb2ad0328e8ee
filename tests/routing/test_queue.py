"""Full backends: spill-over, the queue and its refusals, and fallbacks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import media
from tests.support.faults import QUICK, SECOND, fails, hangs, open_request, served_by, states
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

ONE = {"max_in_flight": 1}
FALLBACK = {"serves": "omni", "fallback": True}


def queued(gateway):
    return gateway.plan().json["queued"]


def occupy(gateway, backend):
    backend.answer = hangs
    request = open_request(gateway)
    request.__enter__()
    wait_until(lambda: backend.running)
    backend.answer = None
    return lambda: request.__exit__(None, None, None)


def test_priority_is_strict_until_the_first_choice_is_full(start):
    spark = StandIn()
    gateway = start(
        (StandIn(), {"profile": "b200", **SECOND}), (spark, {"profile": "dgx-spark", **ONE})
    )
    assert {served_by(gateway.chat(user(text=str(n)))) for n in range(4)} == {"b"}
    leave = occupy(gateway, spark)
    assert served_by(gateway.chat()) == "a"
    leave()
    assert wait_until(lambda: served_by(gateway.chat()) == "b")


def test_requests_wait_in_order_and_then_the_queue_is_full(start):
    backend = StandIn()
    gateway = start((backend, ONE), routing={"max_queue": 3})
    leave = occupy(gateway, backend)
    with ThreadPoolExecutor(3) as threads:
        waiting = []
        for number in range(3):
            waiting.append(threads.submit(gateway.chat, user=str(number)))
            wait_until(lambda: queued(gateway) == len(waiting))
        refused = gateway.chat(stream=True)
        leave()
    assert refused.status == 429
    assert refused.json["error"]["code"] == "queue_full"
    assert 1 <= int(refused.headers["retry-after"]) <= 60
    assert [future.result().status for future in waiting] == [200] * 3
    assert [body["user"] for body in backend.requests[-3:]] == ["0", "1", "2"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_wait_that_runs_out_is_a_503_even_for_a_stream(start, stream):
    backend = StandIn()
    gateway = start((backend, ONE), routing={"queue_s": 0.3}, timeouts={"keep_alive_s": 0.05})
    leave = occupy(gateway, backend)
    reply = gateway.chat(stream=stream)
    leave()
    assert reply.status == 503
    assert "retry-after" in reply.headers
    assert queued(gateway) == 0


def test_a_client_that_leaves_the_queue_takes_no_slot(start):
    backend = StandIn()
    gateway = start((backend, ONE))
    leave = occupy(gateway, backend)
    with open_request(gateway, user="gone"):
        wait_until(lambda: queued(gateway))
    wait_until(lambda: not queued(gateway))
    leave()
    assert gateway.chat().status == 200
    assert "gone" not in str(backend.requests)
    assert gateway.plan().json["candidates"][0]["in_flight"] == 0


def test_a_waiting_request_goes_to_a_backend_that_comes_up(start):
    full, late = StandIn(), StandIn()
    gateway = start((full, ONE), late, timeouts=QUICK)
    late.healthy = False
    wait_until(lambda: states(gateway)["b"] == "down")
    leave = occupy(gateway, full)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(gateway.chat)
        wait_until(lambda: queued(gateway))
        late.healthy = True
        assert served_by(waiting.result()) == "b"
    leave()


def test_a_request_waits_for_the_backend_that_takes_it_without_loss(start):
    hearing = StandIn()
    gateway = start((hearing, ONE), (StandIn(), {"limits": {"audio": 0}, **SECOND}))
    leave, clip = occupy(gateway, hearing), user(part("video", media.video(sound="tones")))
    assert served_by(gateway.chat(clip, gateway={"prefer": "fast"})) == "b"
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(gateway.chat, clip)
        wait_until(lambda: queued(gateway))
        leave()
        assert served_by(waiting.result()) == "a"


def test_a_fallback_gets_only_what_nothing_else_can_take(start):
    own, spare = StandIn(max_model_len=4096), StandIn(model="spare")
    fast = FALLBACK | {"profile": "b200"}
    gateway = start((own, ONE), (spare, fast), routing={"max_queue": 0})
    minute = user(part("video", media.video(60, fps=2)))
    assert served_by(gateway.chat()) == "a"
    assert served_by(gateway.chat(minute)) == "a"
    too_long = gateway.chat(user(text="word " * 9000))
    assert served_by(too_long) == "b"
    assert "the fallback" in too_long.notes
    leave = occupy(gateway, own)
    assert served_by(gateway.chat()) == "b"
    leave()
    own.answer = fails(500)
    assert served_by(gateway.chat()) == "b"
    assert gateway.chat(model="spare").notes == ""


def test_a_fallback_stands_in_for_a_backend_that_never_came_up(start):
    own = StandIn()
    own.healthy = False
    assert served_by(start(own, (StandIn(model="spare"), FALLBACK)).chat(model="omni")) == "b"


def test_a_fallback_that_stands_in_for_nothing_is_explained_and_not_used(start):
    gateway = start(StandIn(model="renamed"), (StandIn(model="spare"), FALLBACK))
    assert "Only the fallback 'b' serves" in gateway.chat(model="omni").json["error"]["message"]
