"""Where a batch's lines go, as a user with the SDK sees it."""

from collections import Counter

import pytest
from aiohttp import web

from gateway.engine.timing import TimedReply
from tests.support import media
from tests.support.batches import Answers, ended, line, lines, rows, settled, submit
from tests.support.faults import QUICK, Turns, fails, hangs, open_request, queued, served_by, states
from tests.support.media import part
from tests.support.searching import SEARCH, Searcher, long_video
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

ONE = {"max_in_flight": 1}
FALLBACK = {"serves": "omni", "fallback": True}


@pytest.fixture
def serve(start, tmp_path, request, monkeypatch):
    """Starts a gateway with a store of its own, and returns it with its SDK."""
    monkeypatch.setattr("gateway.jobs.retries.MAX_PAUSE_S", 0.02)

    def serve(*backends, **config):
        gateway = start(*backends, store={"dir": tmp_path / "store"}, **config)
        request.addfinalizer((sdk := gateway.sdk()).close)
        return gateway, sdk

    return serve


def waiting(gateway, mode="batch"):
    return gateway.metric("job_calls_waiting", mode=mode)


def backends_of(sdk, batch):
    results = rows(sdk, ended(sdk, batch).output_file_id)
    return [row["response"]["body"]["gateway"]["backend"] for row in results]


@pytest.mark.parametrize(
    ("fault", "spare_model"), [("down", "omni"), ("never reached", "spare"), ("errors", "spare")]
)
def test_a_batch_waits_out_what_sends_live_requests_to_a_fallback(serve, fault, spare_model):
    main, spare = StandIn(), StandIn(model=spare_model)
    main.healthy = fault != "never reached"
    gateway, sdk = serve(main, (spare, FALLBACK), timeouts=QUICK, breaker={"cooldown_s": 0.02})
    main.healthy, main.answer = fault == "errors", fails(500)
    wait_until(
        lambda: served_by(gateway.chat(model="omni")) == "b" and states(gateway)["a"] != "up"
    )
    batch = submit(sdk, lines(2))
    wait_until(lambda: gateway.metric("requests_total", route="batch") >= 2)
    main.healthy, main.answer = True, None
    assert backends_of(sdk, batch) == ["a", "a"]


def test_a_line_may_name_a_fallbacks_own_model(serve):
    _, sdk = serve(StandIn(), (StandIn(model="spare"), FALLBACK))
    assert backends_of(sdk, submit(sdk, [line("1", model="spare"), line("2")])) == ["b", "a"]


def test_a_search_waits_for_each_of_its_turns_for_longer_than_any_limit(serve):
    backend, limits = Searcher(), {"queue_s": 0.001, "max_queue": 0}
    gateway, sdk = serve((backend, ONE | {"max_frames": 8}), routing=limits)
    backend.holds = lambda call: call.body.get("user") == "live"
    with open_request(gateway, user="live"):
        wait_until(lambda: backend.running)
        batch = submit(sdk, [line("1", part("video", long_video(130, 1)), gateway=SEARCH)])
        wait_until(lambda: waiting(gateway))
    (row,) = rows(sdk, ended(sdk, batch).output_file_id)
    assert row["response"]["body"]["gateway"]["search"]["spans"]
    assert gateway.metric("requests_total", route="batch") == 1


def test_a_busy_server_is_tried_for_longer_than_queue_s(serve):
    gateway, sdk = serve(backend := StandIn(), routing={"queue_s": 0.001})
    backend.answer, before = fails(503, "The engine is currently busy."), len(backend.requests)
    batch = submit(sdk, lines(1))
    wait_until(lambda: len(backend.requests) > before + 1)
    backend.answer = None
    assert backends_of(sdk, batch) == ["a"]
    assert gateway.metric("requests_total", route="batch") == 1


def test_a_call_that_hangs_ends_at_request_s_and_fails_over(serve, monkeypatch):
    _, sdk = serve(stuck := StandIn(), (StandIn(), {"priority": 1}))

    def hasty(batches, lease, limits, **options):
        """In the config, so short a limit would also end the test's own requests."""
        short = {"request_s": 0.05} if lease.upstream.name == "a" else {}
        return TimedReply(batches, lease, limits.model_copy(update=short), **options)

    monkeypatch.setattr("gateway.engine.call.TimedReply", hasty)
    stuck.answer = hangs
    assert backends_of(sdk, submit(sdk, lines(1))) == ["b"]


class Gauged(StandIn):
    """Runs `capacity` requests at once, and shows the rest as waiting."""

    def __init__(self, capacity):
        super().__init__()
        self._routes.append(web.get("/metrics", self._metrics))
        self.capacity, self.checks = capacity, 0

    async def _metrics(self, request):
        self.checks += 1
        running = min(self.running, self.capacity)
        gauges = {"running": running, "waiting": self.running - running}
        return web.Response(text="".join(f"vllm:num_requests_{k} {n}\n" for k, n in gauges.items()))


def test_a_batch_fills_a_server_with_no_limit_but_not_its_queue(serve):
    gateway, sdk = serve(backend := Gauged(40), timeouts=QUICK)
    backend.answer = Answers(0)
    submit(sdk, lines(150))
    wait_until(lambda: backend.running > 40 and waiting(gateway) == 32)
    checks = backend.checks
    wait_until(lambda: backend.checks > checks + 5)
    assert backend.answer.most <= 60
    backend.answer.allow()


def test_each_files_questions_go_to_one_backend(serve):
    backends = StandIn(), StandIn()
    gateway, sdk = serve(*((backend, ONE) for backend in backends))
    for backend in backends:
        backend.answer = Turns()
    pictures = [part("image", media.image(number=number)) for number in range(4)]
    requests = [line(f"{at}-{n}", each) for at, each in enumerate(pictures) for n in range(4)]
    with open_request(gateway), open_request(gateway):
        wait_until(lambda: all(backend.running for backend in backends))
        submit(sdk, requests)
        wait_until(lambda: waiting(gateway) == len(requests))
        for turn in range(len(requests)):
            answer = backends[turn % 2].answer
            answer.allow(1)
            wait_until(lambda answer=answer: len(answer.users) > answer.allowed)
    for backend in backends:
        assert list(Counter(user[0] for user in backend.answer.users[1:]).values()) == [4, 4]
        backend.answer.allow()


def test_jobs_are_in_no_live_histogram_or_queue_depth(serve):
    gateway, sdk = serve((backend := StandIn(), ONE))
    backend.answer = Answers(0)
    batch = submit(sdk, lines(3))
    wait_until(lambda: waiting(gateway) == 2)
    response = sdk.responses.create(model="omni", input="Hi", background=True)
    wait_until(lambda: waiting(gateway, "background"))
    assert queued(gateway) == 0
    backend.answer.allow()
    ended(sdk, batch), settled(sdk, response)
    assert gateway.metric("tokens_total", modality="output") == 4 * 3
    assert gateway.metric("stage_seconds_count", stage="queue") == 0
    assert gateway.metric("request_seconds_count", route="batch") == 0
    assert gateway.metric("request_seconds_count", route="background") == 0
