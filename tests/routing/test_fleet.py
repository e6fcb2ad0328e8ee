"""Several backends: choice, failover, and clients that leave."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support import media
from tests.support.agents import call, result
from tests.support.discoverable import DiscoverableStandIn
from tests.support.faults import (
    NEVER,
    QUICK,
    ROLE,
    SECOND,
    babbles,
    fails,
    hangs,
    open_request,
    served_by,
    streams,
)
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn, delta


def test_a_request_goes_to_a_backend_that_can_take_it_without_loss(start):
    b200 = StandIn(max_model_len=16384), {"profile": "b200", "limits": {"image": 4, "audio": 0}}
    gateway = start(b200, (StandIn(), {"profile": "dgx-spark"}))
    picture, minute = part("image", media.image()), part("video", media.video(60, fps=2))
    fast = gateway.chat(user(minute), gateway={"prefer": "fast"})
    assert served_by(fast) == "a"
    assert "thinned" in fast.notes
    assert served_by(gateway.chat(user(picture, picture))) == "a"
    assert served_by(gateway.chat(user(part("audio", media.audio())))) == "b"
    assert served_by(gateway.chat(user(part("video", media.video(sound="tones"))))) == "b"
    assert served_by(gateway.chat(user(text="word " * 20_000))) == "b"
    assert served_by(gateway.plan(user(minute))) == "b"
    assert (
        "5 images, and the limit is 4"
        in gateway.chat(user(*[picture] * 5)).json["error"]["message"]
    )


def test_the_less_busy_backend_is_chosen(start):
    first = StandIn()
    gateway = start(first, StandIn())
    first.answer = hangs
    with open_request(gateway):
        wait_until(lambda: first.running)
        assert served_by(gateway.chat()) == "b"


def test_a_plan_shows_each_candidate(start):
    gateway = start((StandIn(), {"profile": "dgx-spark"}), (StandIn(), {"profile": "b200"}))
    plan = gateway.plan().json
    spark, b200 = plan["candidates"]
    assert plan["backend"] == "b"
    assert spark["state"] == "up"
    assert spark["in_flight"] == 0
    assert spark["loss"] == 0
    assert spark["expected_s"] == pytest.approx(1000 / 60, rel=0.02)
    assert b200["expected_s"] == pytest.approx(1000 / 762, rel=0.1)


def test_a_slow_backend_is_found_out_from_traffic(start):
    slow = StandIn()
    gateway = start((slow, {"profile": "b200"}), (StandIn(), {"profile": "h100"}))
    usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
    slow.answer = streams(delta(content="a"), 0.4, delta("stop", content="b"), usage)
    order = [served_by(gateway.chat(user(text=str(n)), stream=True)) for n in range(5)]
    assert order[0] == "a"
    assert order[-2:] == ["b", "b"]


def test_conversations_and_media_return_to_their_backends(start):
    gateway = start(StandIn(), StandIn())
    talks = [[user(part("image", media.image(number=n)))] for n in range(2)]
    first_backends = [served_by(gateway.chat(*talk)) for talk in talks]
    assert first_backends == ["a", "b"]
    for talk, first_backend in zip(talks, first_backends, strict=True):
        assert served_by(gateway.chat(user(talk[0]["content"][0], text="Other?"))) == first_backend
        talk += [{"role": "assistant", "content": "Hello."}, user(text="And?")]
        assert served_by(gateway.chat(*talk)) == first_backend


def test_load_from_other_clients_of_a_server_counts(start):
    busy = DiscoverableStandIn()
    gateway = start((busy, {"profile": "b200"}), (StandIn(), {"profile": "h100"}), timeouts=QUICK)
    assert gateway.plan().json["backend"] == "a"
    busy.others = 200
    assert wait_until(lambda: gateway.plan().json["backend"] == "b")


def test_long_prompts_keep_within_the_trusted_context_and_stop_thinking(start):
    short, long = StandIn(), StandIn()
    limits = {"trusted_context": 4000, "thinking_off_above": 2000, **SECOND}
    gateway = start((short, {"trusted_context": 1000}), (long, limits))
    assert [served_by(gateway.chat(user(text="abc " * n))) for n in (500, 1500)] == ["a", "b"]
    assert "Thinking was switched off" in gateway.chat(user(text="abc " * 3000)).notes
    assert long.requests[-1]["chat_template_kwargs"] == {"enable_thinking": False}
    assert "on as asked" in gateway.chat(user(text="abc " * 3000), reasoning_effort="low").notes
    assert long.requests[-1]["chat_template_kwargs"] == {"enable_thinking": True}
    assert "trusted with 4000" in gateway.refusal(user(text="abc " * 5000))
    dense = user(text="\N{LATIN SMALL LETTER E WITH ACUTE}" * 600)
    assert "over this backend's trusted_context" in gateway.chat(dense).notes


def test_an_agents_fiftieth_screenshot_is_seen_on_a_small_context(start):
    b200 = StandIn(max_model_len=16384)
    gateway, messages = start(b200), [user()]
    for number in range(50):
        shot = part("image", media.image(1280, 720, number=number))
        messages += [call("", f"c{number}"), result(f"c{number}", shot)]
    notes = gateway.chat(*messages).notes
    numbers = [media.number_on(item.pictures[0]) for item in b200.seen]
    assert numbers == list(range(50 - len(numbers), 50))
    assert len(numbers) > 5
    assert notes.count("omitted to fit the context") == 50 - len(numbers)


@pytest.mark.parametrize(
    "fault",
    [
        fails(500),
        fails(503),
        fails(429),
        fails(404),
        fails(401),
        babbles,
        streams(ROLE, "drop"),
        streams(ROLE, "[DONE]"),
        streams(ROLE, {"error": {"message": "Engine died.", "code": 500}}, "[DONE]"),
        streams(ROLE, "hang"),
    ],
)
def test_a_failure_before_any_output_goes_unseen(start, fault):
    first = StandIn()
    gateway = start(first, StandIn(), timeouts={"silence_s": 0.5})
    first.answer = fault
    reply = gateway.chat(stream=True)
    deltas = [event["choices"][0]["delta"] for event in reply.events]
    assert served_by(reply) == "b"
    assert "".join(each.get("content", "") for each in deltas) == "Hello."
    assert sum("role" in each for each in deltas) == 1


def test_failover_renders_again_for_the_next_backend(start):
    first, second = StandIn(), StandIn(media_kwargs=False)
    gateway = start(first, second, timeouts=NEVER)
    first.stop()
    assert served_by(gateway.chat(user(part("video", media.video())))) == "b"
    assert second.seen[0].mime == "video/mp4"
    assert len(second.seen[0].times) == 6
    assert gateway.send("/ready").json["backends"] == {"a": "down", "b": "up"}


@pytest.mark.parametrize("ending", ["drop", "[DONE]", {"error": {"message": "Engine died."}}])
def test_with_resuming_off_a_failure_after_output_is_an_error(start, ending):
    first, second = StandIn(), StandIn()
    gateway = start(first, second, routing={"max_resumes": 0})
    first.answer, asked = streams(ROLE, delta(content="Half"), ending), len(second.requests)
    *output, last = gateway.chat(stream=True, enable_thinking=False).events
    assert output[-1]["choices"][0]["delta"] == {"content": "Half"}
    assert last["error"]["type"] == "server_error"
    assert len(second.requests) == asked


def test_a_kept_connection_that_the_server_closes_costs_no_request(start):
    backend = StandIn()
    gateway = start(backend, timeouts=NEVER)

    async def close_once(request):
        backend.answer = None
        request.transport.abort()
        return web.Response()

    backend.answer = close_once
    assert served_by(gateway.chat()) == "a"


def test_a_400_is_not_retried_and_a_500_does_not_mark_the_backend_down(start):
    first, second = StandIn(), StandIn()
    gateway = start(first, second, timeouts=NEVER)
    asked = len(second.requests)
    assert gateway.chat(temperature=-1).status == 400
    assert len(second.requests) == asked
    first.answer = second.answer = fails(500)
    reply = gateway.chat()
    assert reply.status == 502
    assert "It broke." in reply.json["error"]["message"]
    assert gateway.send("/ready").json["backends"] == {"a": "up", "b": "up"}


@pytest.mark.parametrize(
    ("stream", "answer"),
    [(False, hangs), (True, hangs), (True, streams(ROLE, delta(content="Hm"), "hang"))],
)
def test_a_client_that_leaves_closes_the_upstream_request(gateway, backend, stream, answer):
    backend.answer = answer
    with open_request(gateway, model="omni", stream=stream) as client:
        wait_until(lambda: backend.running)
        if answer is not hangs:
            assert client.recv(100).startswith(b"HTTP/1.1 200")
    assert wait_until(lambda: not backend.running)


def test_waits_and_the_number_of_requests_are_bounded(start):
    backend = StandIn()
    gateway = start(backend, timeouts={"request_s": 1.5}, server={"max_requests": 1})
    backend.answer = hangs
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(gateway.chat)
        wait_until(lambda: backend.running)
        refused = gateway.chat()
        assert refused.status == 503
        assert refused.headers["retry-after"] == "2"
        assert slow.result().status == 504


def test_ready_follows_the_backend_and_health_does_not(start):
    backend = StandIn()
    backend.healthy = False
    gateway = start(backend, timeouts=QUICK)
    assert gateway.send("/health").status == 200
    assert gateway.send("/ready").status == 503
    assert gateway.chat(model="omni").status == 503
    backend.healthy = True
    wait_until(lambda: gateway.answers("/ready"))
    assert served_by(gateway.chat(model="omni")) == "a"
    backend.stop()
    wait_until(lambda: not gateway.answers("/ready"))
    reply = gateway.chat(model="omni")
    assert reply.status == 503
    assert reply.headers["retry-after"] == "2"


def test_a_server_with_no_audio_extra_still_answers_about_a_video(start):
    gateway = start(StandIn(audio_extra=False))
    assert (
        "soundtrack was not sent"
        in gateway.chat(user(part("video", media.video(sound="tones")))).notes
    )


def test_a_chat_does_not_die_at_its_second_picture(start):
    backend = StandIn(limits={"image": 1})
    gateway = start(backend)
    turns = [user(part("image", media.image(number=number))) for number in (1, 2)]
    reply = gateway.chat(turns[0], {"role": "assistant", "content": "A card."}, turns[1])
    assert "messages[0].content[0]: this earlier image was omitted" in reply.notes
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [2]
    assert "omitted" in backend.requests[-1]["messages"][0]["content"][0]["text"]


def test_text_denser_than_our_estimate_is_refitted_or_moved(start):
    small = StandIn(max_model_len=1000)
    large = StandIn(model="large"), {"serves": "pool", **SECOND}
    gateway = start((small, {"serves": "pool"}), large)
    dense = user(text="\N{LATIN SMALL LETTER E WITH ACUTE}" * 600)
    assert served_by(gateway.chat(dense, model="pool")) == "b"
    assert "lowered" in gateway.chat(user(text="1 abcd" * 100), model="omni", max_tokens=5000).notes
    reply = gateway.chat(dense, model="omni")
    assert reply.status == 400
    assert "maximum context length" in reply.json["error"]["message"]
