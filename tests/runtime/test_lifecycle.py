"""Stopping, reloading, several workers, and clients that hold a connection for nothing."""

import os
import signal
import sys
import threading
import time

import msgspec
import psutil
import pytest

from tests.support import media
from tests.support.deployed import has_ended
from tests.support.faults import Held, connect, head_of, held_stream, open_request, served_by
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn, delta, stream_response

ANY_WORKERS = pytest.mark.parametrize("workers", [1, 2])
WORKER, MEDIA_WORKER = "spawn_main", "workers.main"


def hold_streams(backend, gateway, threads, count=1):
    backend.answer = Held()
    replies = [threads.submit(held_stream, gateway) for _ in range(count)]
    wait_until(lambda: backend.answer.running == count)
    return replies


@ANY_WORKERS
def test_sigterm_turns_ready_off_and_lets_streams_finish(launch, stand_ins, threads, workers):
    backend, entries = stand_ins()
    gateway = launch(backends=entries, server={"workers": workers})
    assert gateway.chat(user(part("image", media.image()))).status == 200
    family, replies = gateway.family, hold_streams(backend, gateway, threads, 4)
    os.killpg(gateway.process.pid, signal.SIGTERM)  # as systemd does
    wait_until(lambda: gateway.said("Stopping once"))
    wait_until(lambda: not gateway.children(WORKER)[1:] or gateway.said("Stopping once") == workers)
    ready = gateway.send("/ready")
    assert ready.status == 503
    assert ready.json["stopping"] is True
    assert gateway.answers("/health")
    assert gateway.chat().error == (503, "shutting_down", None)
    backend.answer.free = True
    assert [reply.result() for reply in replies] == ["One two."] * 4
    assert gateway.process.wait(30) == 0
    wait_until(lambda: all(map(has_ended, family)))
    assert list(gateway.spool.iterdir()) == []
    assert gateway.said("Traceback") == 0


def test_requests_are_still_served_while_a_balancer_gets_notice(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], server={"notice_s": 600})
    gateway.process.terminate()
    wait_until(lambda: not gateway.answers("/ready"))
    reply = gateway.upload("/v1/responses", b'{"input": "Hi"}', {})
    assert reply.status == 200
    assert reply.headers["connection"] == "close"


@pytest.mark.parametrize(("drain_s", "workers"), [(0.2, 1), (600, 1), (600, 2)])
def test_a_stream_that_is_aborted_says_so(launch, stand_ins, threads, drain_s, workers):
    backend, entries = stand_ins()
    gateway = launch(backends=entries, server={"drain_s": drain_s, "workers": workers})
    (reply,) = hold_streams(backend, gateway, threads)
    os.killpg(gateway.process.pid, signal.SIGINT)
    wait_until(lambda: gateway.said("Stopping once"))
    if drain_s > 1:
        os.killpg(gateway.process.pid, signal.SIGINT)
    assert reply.result() == "shutting_down"
    assert gateway.process.wait(30) == 0


@ANY_WORKERS
def test_a_reload_drops_no_request(launch, stand_ins, threads, workers):
    old, _, (a, b) = stand_ins("ab")
    keys = [{"name": name, "key": name} for name in ("stays", "goes")]
    gateway = launch(backends=[a], keys=keys, server={"workers": workers})
    client, done = gateway.with_key("stays"), threading.Event()
    (long,) = hold_streams(old, gateway.with_key("goes"), threads)
    held, old.answer = old.answer, None

    def keep_asking(*parts):
        served = []
        while not done.is_set():
            served.append(served_by(client.chat(user(*parts))))
        return served

    askers = [
        threads.submit(keep_asking),
        threads.submit(keep_asking, part("image", media.image())),
    ]
    try:
        assert gateway.reload(backends=[a | {"priority": 1}], media={"max_pixels": 10**7})
        assert gateway.reload(backends=[b], keys=keys[:1], store={"ttl_s": 60})
        assert served_by(client.chat()) == "b"
        assert gateway.with_key("goes").chat().status == 401
    finally:
        done.set()
    assert all(asker.result() for asker in askers)
    wait_until(lambda: client.metric("backend_state", backend="a", state="draining") == 1)
    held.free = True
    assert long.result() == "One two."
    wait_until(lambda: client.metric("backend_state", backend="a") == 0)
    assert gateway.said("Traceback") == 0


def test_a_reload_keeps_counts_slots_and_what_was_learned(launch, stand_ins, threads):
    backend, (entry,) = stand_ins(max_in_flight=1)
    gateway = launch(backends=[entry], keys=[{"name": "a", "key": "a", "max_concurrent": 2}])
    client = gateway.with_key("a")
    replies = hold_streams(backend, client, threads)
    assert gateway.reload(reasoning_field="reasoning")
    assert gateway.said(" is up") == 1
    assert gateway.reload(
        backends=[
            entry
            | {
                "priority": 1,
                "thinking": False,
                "tool_parser": False,
                "reasoning_parser": False,
                "limits": {"image": 1, "video": 1, "audio": 1},
            }
        ]
    )
    replies.append(threads.submit(held_stream, client))
    wait_until(lambda: client.metric("queue_depth", queue="backend") == 1)
    assert client.chat().status == 429
    backend.answer.free = True
    assert [reply.result() for reply in replies] == ["One two."] * 2


def test_a_key_in_debt_works_again_when_its_limit_is_raised(launch, stand_ins):
    key = {"name": "a", "key": "a", "tokens_per_minute": 100}
    gateway = launch(backends=stand_ins()[1], keys=[key])
    client, long = gateway.with_key("a"), {"reply": " ".join(map(str, range(9000)))}
    assert [client.chat(vllm_xargs=long).status, client.chat().status] == [200, 429]
    assert gateway.reload(keys=[key | {"metrics": False}])
    assert client.chat().status == 429
    assert gateway.reload(keys=[key | {"tokens_per_minute": 10**6}])
    assert client.chat().status == 200


def test_a_bad_config_is_refused_and_the_old_one_stays(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], keys=[{"name": "a", "key": "a"}])
    client = gateway.with_key("a")
    for changes, why in [
        ({"media": {"wokers": 2}}, "did you mean 'workers'"),
        ({"server": {"workers": 2}}, "needs a restart"),
        ({"keys": []}, "none is left"),
    ]:
        assert not gateway.reload(**changes)
        assert why in gateway.log
    gateway.file.unlink()
    assert not gateway.hang_up()
    assert client.chat().status == 200
    assert gateway.chat().status == 401
    assert client.metric("config_ok") == 0
    assert gateway.reload()
    assert client.metric("config_ok") == 1


def test_a_watched_file_is_read_when_its_link_is_replaced(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], server={"watch_config": True})
    watched, gateway.file = gateway.file, gateway.folder / "new.yaml"
    gateway.write(aliases=[{"name": "quick", "model": "omni"}])
    (gateway.folder / "link").symlink_to(gateway.file)
    (gateway.folder / "link").replace(watched)
    wait_until(lambda: gateway.answers("/v1/models/quick"))
    assert gateway.said("was refused") == 0


def each_worker(gateway):
    """Yield once for each of two workers, while only that one can accept a connection."""
    workers = gateway.children(WORKER)
    for suspended in workers:
        time.sleep(0.3)  # a request is counted and shared just after its last bytes
        suspended.suspend()
        try:
            wait_until(lambda worker=suspended: worker.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            suspended.resume()


def test_workers_add_up_their_metrics_and_one_that_dies_is_replaced(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], server={"workers": 2})
    used = sum(gateway.chat().json["usage"]["total_tokens"] for _ in each_worker(gateway))
    assert [gateway.metric("tokens_total") for _ in each_worker(gateway)] == [used, used]
    gateway.file.write_text("not: [a config")
    gateway.children(WORKER)[0].kill()
    wait_until(lambda: gateway.said(" is up") == 3, 60)
    assert [gateway.chat().status for _ in each_worker(gateway)] == [200, 200]
    wait_until(lambda: gateway.metric("tokens_total") == 2 * used)
    assert gateway.metric("backend_state", state="up") == 1


def test_workers_share_a_backends_slots_and_affinity_with_no_redis(launch, stand_ins, threads):
    *backends, entries = stand_ins("abc")
    gateway = launch(backends=entries, server={"workers": 2})
    for width in range(100, 106):
        picture = user(part("image", media.image(width)))
        assert len({served_by(gateway.chat(picture)) for _ in each_worker(gateway)}) == 1
    assert gateway.reload(backends=[entry | {"max_in_flight": 1} for entry in entries])
    for backend in backends:
        backend.answer = Held()
        backend.answer.free = True
    assert set(threads.map(held_stream, [gateway] * 60)) == {"One two."}
    assert [backend.answer.most for backend in backends] == [1, 1, 1]


def test_workers_end_when_their_supervisor_is_killed(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], server={"workers": 2})
    assert gateway.chat(user(part("image", media.image()))).status == 200
    family = gateway.family
    gateway.process.kill()
    assert wait_until(lambda: all(map(has_ended, family)))


def test_a_media_worker_that_is_killed_costs_no_request(launch, stand_ins, threads):
    gateway = launch(backends=stand_ins()[1], media={"workers": 1})
    assert gateway.chat(user(part("image", media.image()))).status == 200
    (worker,) = gateway.children(MEDIA_WORKER)
    worker.suspend()
    reply = threads.submit(gateway.chat, user(part("video", media.video())))
    wait_until(lambda: gateway.metric("requests_running"))
    worker.kill()
    assert reply.result().status == 200


@pytest.mark.parametrize(
    "sent", [b"", b"POST /v1/files HTTP/1.1\r\nhost: ", head_of(10**9, path="/a")]
)
def test_a_connection_that_brings_no_request_is_closed(start, sent):
    with connect(start(StandIn(), server={"stall_s": 0.2})) as client:
        client.sendall(sent)
        with client.makefile("rb") as reply:
            assert reply.read()[:12] in (b"", b"HTTP/1.1 404")


def test_endless_headers_are_refused(gateway):
    with connect(gateway) as client:
        client.sendall(b"GET /health HTTP/1.1\r\na: " + b"a" * 70_000)
        assert b"The headers are over" in client.recv(4096)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is TCP_USER_TIMEOUT")
def test_a_client_that_stops_reading_holds_the_backend_back_and_then_loses_its_slot(start):
    backend, written = StandIn(), []
    gateway = start(backend, server={"stall_s": 1})

    async def endless(request):
        response = await stream_response(request, [])
        while len(written) < 100_000:
            event = msgspec.json.encode(delta(content=os.urandom(2000).hex()))
            await response.write(b"data: %s\n\n" % event)
            written.append(len(event))
        return response

    backend.answer = endless
    with open_request(gateway, stream=True):
        wait_until(lambda: gateway.metric("requests_total", error="client_left"))
    assert sum(written) < 40 * 2**20  # the kernel's own buffers on two loopback connections
    assert wait_until(lambda: not backend.running)
