"""Gateways in front of stand-in backends."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from string import ascii_lowercase

import pytest

from gateway.workers.queue import WorkerQueue
from tests.support.deployed import Deployed
from tests.support.serving import running_gateway
from tests.support.stand_in import StandIn


def with_declared_limits(backend):
    """Pair a stand-in with its limits, or a shared gateway would learn them in its first test."""
    return backend, {"limits": backend.limits}


def _starter(stack):
    def start(*backends, **config):
        """A gateway in front of stand-ins, each alone or paired with its config keys."""
        entries = []
        for number, entry in enumerate(backends):
            backend, keys = entry if isinstance(entry, tuple) else (entry, {})
            stack.callback(backend.start().stop)
            entries.append({"url": backend.url, "name": ascii_lowercase[number], **keys})
        return stack.enter_context(running_gateway(backends=entries, **config))

    return start


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield _starter(stack)


@pytest.fixture(scope="module")
def module_start():
    with ExitStack() as stack:
        yield _starter(stack)


@pytest.fixture
def stand_ins():
    """Starts one for each name, and returns them with their config entries."""
    with ExitStack() as stack:

        def stand_ins(names="a", **keys):
            backends = [StandIn().start() for _ in names]
            for backend in backends:
                stack.callback(backend.stop)
            pairs = zip(names, backends, strict=True)
            return *backends, [{"name": name, "url": b.url, **keys} for name, b in pairs]

        yield stand_ins


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(32)
    yield pool
    pool.shutdown(wait=False, cancel_futures=True)


@pytest.fixture
def launch(tmp_path):
    """Runs the real command with a config. Gateways of one test share their folders."""
    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(Deployed(tmp_path, **config))


@pytest.fixture(scope="session")
def _shared():
    """One gateway for the tests that need no settings, since each starts its own workers."""
    backends = StandIn(), StandIn(model="strict", media_kwargs=False, parsers=True)
    with ExitStack() as stack:
        yield _starter(stack)(*backends), backends


@pytest.fixture
def gateway(_shared):
    return _shared[0]


@pytest.fixture
def backend(_shared):
    """Serves "omni": it takes request kwargs and runs no parsers."""
    backend = _shared[1][0]
    yield backend
    backend.answer = None


@pytest.fixture
def strict(_shared):
    """Serves "strict": it refuses request kwargs and runs both parsers."""
    return _shared[1][1]


@pytest.fixture
def key():
    """An API key that no other test has stored anything under."""
    return uuid.uuid4().hex


@pytest.fixture
def sdk(gateway, backend, key):
    with gateway.sdk(key) as client:
        yield client


@pytest.fixture
def jobs(monkeypatch, tmp_path):
    """The names of the jobs that any gateway gives to its workers."""
    # A gateway that the test starts must not find another test's results.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    names, run = [], WorkerQueue.run

    async def recorded(self, job, *args, **options):
        names.append(job.__name__)
        return await run(self, job, *args, **options)

    monkeypatch.setattr(WorkerQueue, "run", recorded)
    return names


@pytest.fixture
def send(gateway, backend, strict):
    def send(*parts, model="omni", **fields):
        """What the model got, and the notes."""
        message = {"role": "user", "content": list(parts)}
        reply = gateway.chat(message, model=model, **fields)
        assert reply.status == 200, reply.data
        return (backend if model == "omni" else strict).seen, reply.notes

    return send
