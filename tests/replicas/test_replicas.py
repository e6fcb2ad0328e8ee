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


def wait_for_redis(state, *gateways):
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
    assert one.chat(clip).status == 200
    assert two.chat(clip).status == 429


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
    assert reply.result() == "One two."
    assert two.plan().status == 200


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


def test_replicas_share_a_conversations_affinity_even_with_a_late_starter(replica, stand_ins):
    *_, entries = stand_ins("abc")
    one, two = as_alice(replica(entries), replica(entries))
    conversations = [[user(part("image", media.image(100 + n)))] for n in range(6)]
    conversations += [[user(text=f"Topic {n} " + "abc " * 5000)] for n in range(6)]
    chosen = [served_by(one.chat(*conversation)) for conversation in conversations]
    assert len(set(chosen)) > 1
    more = {"role": "assistant", "content": "Hello."}, {"role": "user", "content": "More."}
    for other in two, *as_alice(replica(entries)):
        planned = [other.plan(*turns, *more).json["backend"] for turns in conversations]
        assert planned == chosen


def test_a_backends_slots_are_shared_and_neither_replica_is_starved(replica, stand_ins, threads):
    backend, entries = stand_ins(max_in_flight=2)
    busy, quiet = as_alice(replica(entries), replica(entries))
    backend.answer = Held()
    early = [threads.submit(held_stream, busy) for _ in range(4)]
    wait_until(lambda: backend.answer.running == 2)  # until then, a peer may still win a slot
    wait_until(lambda: busy.metric("queue_depth", queue="backend") == 2)
    lone = threads.submit(quiet.chat, stream=True, user="lone")
    wait_until(lambda: quiet.metric("queue_depth", queue="backend") == 1)
    time.sleep(0.5)  # replicas know the order of arrival only roughly
    late = [threads.submit(held_stream, busy) for _ in range(24)]
    wait_until(lambda: busy.metric("queue_depth", queue="backend") == 26)
    backend.requests.clear()
    backend.answer.free = True
    assert {reply.result() for reply in early + late} == {"One two."}
    assert lone.result().status == 200
    assert backend.answer.most == 2
    assert [body.get("user") for body in backend.requests].index("lone") < 12


def test_a_removed_backend_shows_the_work_of_a_replica_that_still_has_it(
    replica, stand_ins, threads
):
    old, _, (a, b) = stand_ins("ab", max_in_flight=1)
    holder, reloaded = replica([a]), replica([a])
    old.answer = Held()
    first = threads.submit(held_stream, *as_alice(holder))
    wait_until(lambda: old.running)
    second = threads.submit(reloaded.with_key("alice").chat)
    wait_until(lambda: reloaded.with_key("alice").metric("queue_depth"))
    assert reloaded.reload(backends=[b])
    assert served_by(second.result()) == "b"
    removed = reloaded.with_key("alice").send("/v1/gateway/backends").json["backends"][-1]
    assert (removed["name"], removed["state"], removed["in_flight"]) == ("a", "draining", 1)
    old.answer.free = True
    assert first.result() == "One two."


def test_kill_9_leaks_no_slot_file_or_process(replica, stand_ins):
    backend, entries = stand_ins(max_in_flight=1)
    killed, other = (replica(entries, {"abandoned_s": 1}, max_concurrent=2) for _ in "12")
    (client,), backend.answer = as_alice(other), Held()
    picture, work = [user(part("image", media.image()))], killed.shared / "store/work"
    form = "content-type: multipart/form-data; boundary=b", "authorization: Bearer alice"
    start = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
    with open_request(killed, "alice", messages=picture, stream=True), connect(killed) as upload:
        upload.sendall(head_of(10**8, *form, path="/v1/files") + start + bytes(2**21))
        wait_until(lambda: backend.running and list(work.glob("*/*")))
        assert client.plan().status == 429
        descendants = killed.family
        assert descendants
        killed.process.kill()
    wait_until(lambda: not backend.running)
    backend.answer = None
    wait_until(lambda: client.chat().status == 200)
    wait_until(lambda: not [*killed.spool.iterdir(), *work.iterdir()])
    wait_until(lambda: all(map(has_ended, descendants)))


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
        break_redis, restore_redis = {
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
        break_redis()
        assert one.plan().status == 429
        assert two.plan().status == 200
        wait_for_redis("down", one, two)
        assert two.answers("/ready")
        assert two.metric("redis_up") == 0
        restore_redis()
    wait_for_redis("up", one, two)
    wait_until(lambda: two.plan().status == 429)
    backend.answer.free = True
    assert reply.result() == "One two."
    wait_until(lambda: two.plan().status == 200)
    assert [each.said("Redis failed") for each in both] == [1, 1]
    assert not any(each.said(redis.PASSWORD) for each in both)


def test_a_wrong_password_is_explained_and_not_shown(launch, stand_ins, redis):
    gateway = launch(backends=stand_ins()[1], redis={"url": redis.url.replace("@", "-typo@")})
    assert gateway.chat().status == 200
    assert gateway.said("invalid username-password") == 1
    assert not gateway.said(redis.PASSWORD)


def test_a_gateway_starts_without_redis_and_a_new_redis_refills_no_bucket(
    replica, stand_ins, redis
):
    redis.stop()
    (client,) = as_alice(replica(stand_ins()[1], requests_per_minute=1))
    assert [client.chat().status, client.chat().status] == [200, 429]
    redis.start()
    wait_for_redis("up", client)
    assert client.chat().status == 429
