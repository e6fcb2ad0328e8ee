"""Two gateway processes and a real Redis."""

import signal
import time

import pytest
from redis import Redis

from tests.support import media
from tests.support.deployed import has_ended
from tests.support.faults import Held, connect, head_of, held_stream, open_request, served_by
from tests.support.media import part, user
from tests.support.serving import wait_until


@pytest.fixture
def replica(launch, redis):
    def replica(backends, server=None, **limits):
        return launch(
            backends=backends,
            keys=[{"name": "alice", "key": "alice", **limits}, {"name": "bob", "key": "bob"}],
            redis={"url": redis.url, "lease_s": 2, "timeout_s": 1},
            server=server or {},
        )

    return replica


def as_alice(*gateways):
    return [gateway.with_key("alice") for gateway in gateways]


def redis_is(state, *gateways):
    return wait_until(lambda: all(each.send("/ready").json["redis"] == state for each in gateways))


def test_a_keys_requests_are_counted_across_replicas_and_workers(replica, stand_ins, threads):
    _, entries = stand_ins()
    both = [replica(entries, {"workers": n}, requests_per_minute=5) for n in (1, 2)]
    replies = list(threads.map(lambda client: client.chat(), as_alice(*both) * 16))
    assert sorted(reply.status for reply in replies) == [200] * 5 + [429] * 27
    left = [r.headers["x-ratelimit-remaining-requests"] for r in replies if r.status == 200]
    assert sorted(left) == list("01234")


def test_a_keys_media_tokens_are_counted_across_replicas(replica, stand_ins):
    _, entries = stand_ins()
    one, two = as_alice(*(replica(entries, tokens_per_minute=1000) for _ in "12"))
    clip = user(part("video", media.video()))
    assert two.plan(clip).json["media_tokens"] > 500
    assert [one.chat(clip).status, two.chat(clip).status] == [200, 429]


def test_a_keys_slots_are_shared_and_outlast_their_lease(replica, stand_ins, threads, redis):
    backend, entries = stand_ins()
    one, two = as_alice(*(replica(entries, max_concurrent=1) for _ in "12"))
    assert {client.chat().status for client in [one, two] * 20} == {200}
    backend.answer = Held()
    reply = threads.submit(held_stream, one)
    wait_until(lambda: backend.running)
    with Redis.from_url(redis.url) as clock:
        began = clock.time()[0]
        wait_until(lambda: two.plan().status != 429 or clock.time()[0] > began + 4)
    assert two.plan().status == 429
    backend.answer.free = True
    assert (reply.result(), two.plan().status) == ("One two.", 200)


def test_what_is_stored_through_one_is_used_through_the_other(replica, stand_ins):
    backend, entries = stand_ins()
    one, two = as_alice(replica(entries), replica(entries))
    file = one.form("/v1/files", ("file", ("a.mp4", media.video()))).json["id"]
    content = [{"type": "input_file", "file_id": file}]
    first = two.send("/v1/responses", {"input": [{"role": "user", "content": content}]}).json
    backend.seen = []
    one.send("/v1/responses", {"input": "And?", "previous_response_id": first["id"]})
    assert [item.kind for item in backend.seen] == ["video"]
    assert two.with_key("bob").send(f"/v1/files/{file}").status == 404
    assert two.send(f"/v1/files/{file}", method="DELETE").status == 200
    assert one.send(f"/v1/files/{file}").status == 404


def test_replicas_agree_where_a_conversation_lives_and_so_does_a_new_one(replica, stand_ins):
    *_, entries = stand_ins("abc")
    one, two = as_alice(replica(entries), replica(entries))
    talks = [[user(part("image", media.image(100 + n)))] for n in range(6)]
    talks += [[{"role": "user", "content": f"Topic {n}"}] for n in range(6)]
    homes = [served_by(one.chat(*talk)) for talk in talks]
    assert len(set(homes)) > 1
    more = {"role": "assistant", "content": "Hello."}, {"role": "user", "content": "More."}
    for other in two, *as_alice(replica(entries)):
        assert [other.plan(*talk, *more).json["backend"] for talk in talks] == homes


def test_a_backends_places_are_shared_and_neither_replica_is_starved(replica, stand_ins, threads):
    backend, entries = stand_ins(max_in_flight=2)
    busy, quiet = as_alice(replica(entries), replica(entries))
    backend.answer = Held()
    early = [threads.submit(held_stream, busy) for _ in range(4)]
    wait_until(lambda: busy.metric("queue_depth", queue="backend") == 2)
    lone = threads.submit(quiet.chat, stream=True, user="lone")
    wait_until(lambda: quiet.metric("queue_depth", queue="backend") == 1)
    time.sleep(0.5)  # replicas know the order of arrival only roughly
    late = [threads.submit(held_stream, busy) for _ in range(24)]
    wait_until(lambda: busy.metric("queue_depth", queue="backend") == 26)
    backend.requests.clear()
    backend.answer.free = True
    assert {reply.result() for reply in early + late} == {"One two."}
    assert (lone.result().status, backend.answer.most) == (200, 2)
    assert [body.get("user") for body in backend.requests].index("lone") < 12


def test_a_request_that_waits_for_a_removed_backend_is_still_served(replica, stand_ins, threads):
    old, _, (a, b) = stand_ins("ab", max_in_flight=1)
    holder, reloaded = replica([a]), replica([a])
    old.answer = Held()
    first = threads.submit(held_stream, *as_alice(holder))
    wait_until(lambda: old.running)
    second = threads.submit(held_stream, *as_alice(reloaded))
    wait_until(lambda: reloaded.with_key("alice").metric("queue_depth"))
    assert reloaded.reload(backends=[b])
    old.answer.free = True
    assert [first.result(), second.result()] == ["One two."] * 2


def test_kill_9_strands_no_slot_place_file_or_process(replica, stand_ins):
    backend, entries = stand_ins(max_in_flight=1)
    doomed, other = (replica(entries, {"abandoned_s": 1}, max_concurrent=2) for _ in "12")
    (client,), backend.answer = as_alice(other), Held()
    picture, work = [user(part("image", media.image()))], doomed.shared / "store/work"
    form = "content-type: multipart/form-data; boundary=b", "authorization: Bearer alice"
    start = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
    with open_request(doomed, "alice", messages=picture, stream=True), connect(doomed) as upload:
        upload.sendall(head_of(10**8, *form, path="/v1/files") + start + bytes(2**21))
        wait_until(lambda: backend.running and list(work.glob("*/*")))
        assert client.plan().status == 429
        family = doomed.family
        assert family
        doomed.process.kill()
    wait_until(lambda: not backend.running)
    backend.answer = None
    wait_until(lambda: client.chat().status == 200)
    wait_until(lambda: not [*doomed.spool.iterdir(), *work.iterdir()])
    wait_until(lambda: all(map(has_ended, family)))


def test_a_folder_in_use_is_never_taken_for_abandoned(replica, stand_ins):
    backend, entries = stand_ins()
    one, _ = (replica(entries, {"abandoned_s": 1}) for _ in "12")
    backend.answer = Held()
    with open_request(one, "alice", messages=[user(part("image", media.image()))]):
        wait_until(lambda: backend.running)
        (own,) = one.spool.iterdir()
        for _ in range(3):
            (one.spool / "omni-gateway-work_stale").mkdir()
            wait_until(lambda: list(one.spool.iterdir()) == [own])


@pytest.mark.parametrize("fault", ["dies", "hangs", "is read-only"])
def test_without_redis_serving_goes_on_with_local_counts_and_says_so(
    replica, stand_ins, redis, threads, fault
):
    backend, entries = stand_ins(max_in_flight=8)
    both = [replica(entries, max_concurrent=1) for _ in "12"]
    (one, two), backend.answer = as_alice(*both), Held()
    reply = threads.submit(held_stream, one)
    wait_until(lambda: backend.running)
    with Redis.from_url(redis.url) as admin:
        breaks, mends = {
            "dies": (redis.stop, redis.start),
            "hangs": (
                lambda: redis.process.send_signal(signal.SIGSTOP),
                lambda: redis.process.send_signal(signal.SIGCONT),
            ),
            "is read-only": (
                lambda: admin.config_set("min-replicas-to-write", 1),
                lambda: admin.config_set("min-replicas-to-write", 0),
            ),
        }[fault]
        breaks()
        assert [one.plan().status, two.plan().status] == [429, 200]
        redis_is("down", one, two)
        assert (two.answers("/ready"), two.metric("redis_up")) == (True, 0)
        mends()
    redis_is("up", one, two)
    wait_until(lambda: two.plan().status == 429)
    backend.answer.free = True
    assert reply.result() == "One two."
    wait_until(lambda: two.plan().status == 200)
    assert [each.said("Redis failed") for each in both] == [1, 1]
    assert not any(each.said(redis.PASSWORD) for each in both)


def test_a_wrong_password_is_explained_and_not_shown(launch, stand_ins, redis):
    gateway = launch(backends=stand_ins()[1], redis={"url": redis.url.replace("@", "-typo@")})
    assert (gateway.chat().status, gateway.said("invalid username-password")) == (200, 1)
    assert not gateway.said(redis.PASSWORD)


def test_a_gateway_starts_without_redis_and_a_new_redis_refills_no_bucket(
    replica, stand_ins, redis
):
    redis.stop()
    (client,) = as_alice(replica(stand_ins()[1], requests_per_minute=1))
    assert [client.chat().status, client.chat().status] == [200, 429]
    redis.start()
    redis_is("up", client)
    assert client.chat().status == 429
