"""Jobs go on after a kill, a stop, a reload and a fault of the store."""

import errno
import signal
from itertools import count

import pytest

from gateway.core.errors import UnavailableError
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.store import Store
from tests.support.batches import (
    Answers,
    completed,
    ended,
    ids_in,
    ids_of,
    lines,
    settled,
    submit,
)
from tests.support.serving import wait_until

SLOTS = 4


@pytest.fixture
def deployed(launch, stand_ins):
    """Launches one more gateway on the same store and backend, and returns it with its SDK."""
    backend, entries = stand_ins(max_in_flight=SLOTS)
    answers, clients = Answers(0), []

    async def answer(request):
        user = (await request.json()).get("user")
        return await (answers if user else Answers())(request)

    def deployed(key="any", **config):
        gateway = launch(backends=entries, **config)
        clients.append(gateway.sdk(key))
        return gateway, clients[-1]

    backend.answer, deployed.answers = answer, answers
    yield deployed
    for client in clients:
        client.close()


def run_until(answers, sdk, batch, finished):
    answers.allowed = finished
    wait_until(lambda: completed(sdk, batch) == finished and answers.running == SLOTS)


def test_after_a_kill_only_the_lines_in_flight_are_repeated(deployed):
    answers, requests = deployed.answers, lines(400)
    gateway, sdk = deployed()
    batch = submit(sdk, requests)
    run_until(answers, sdk, batch, 101)
    response = sdk.responses.create(input="Hi", background=True)

    gateway.process.kill()
    wait_until(lambda: not answers.running)
    answers.allow()
    _, sdk = deployed()

    assert ids_in(sdk, ended(sdk, batch).output_file_id) == ids_of(requests)
    assert len(answers.asked) == 400 + SLOTS
    assert settled(sdk, response).status == "completed"


def test_a_stop_lets_the_lines_in_flight_end_and_repeats_none(deployed):
    answers, requests = deployed.answers, lines(200)
    gateway, sdk = deployed()
    batch = submit(sdk, requests)
    run_until(answers, sdk, batch, 10)
    _, second = deployed()  # which shares the folder, and so leaves the batch alone

    gateway.process.send_signal(signal.SIGTERM)
    wait_until(lambda: gateway.said("Stopping once"))
    answers.allow()

    assert gateway.process.wait(60) == 0
    assert ids_in(second, ended(second, batch).output_file_id) == ids_of(requests)
    assert sorted(answers.asked) == ids_of(requests)


def test_any_worker_can_cancel_a_batch_that_one_of_them_runs(deployed):
    gateway, sdk = deployed(server={"workers": 2})
    batches = [submit(sdk, lines(20, f"{n}-")) for n in range(4)]
    wait_until(lambda: deployed.answers.running == SLOTS)

    for batch in batches:
        assert gateway.with_key("any").send(f"/v1/batches/{batch.id}/cancel", b"").status == 200

    assert {ended(sdk, batch).status for batch in batches} == {"cancelled"}


def test_a_batch_follows_reloads_and_waits_while_its_key_or_store_is_gone(deployed, tmp_path):
    answers, requests = deployed.answers, lines(100)
    ann, bob = {"name": "ann", "key": "ann"}, {"name": "bob", "key": "bob"}
    gateway, sdk = deployed("ann", keys=[ann, bob], jobs={"lookahead": 2})
    batch = submit(sdk, requests)
    run_until(answers, sdk, batch, 5)

    assert gateway.reload(keys=[bob], store={"max_bytes": 10**9})
    answers.allow()
    wait_until(lambda: answers.answered.total() == 5 + SLOTS + 2)
    assert gateway.with_key("bob").chat().status == 200
    assert len(answers.asked) == 5 + SLOTS + 2
    assert gateway.reload(keys=[bob], store={"dir": str(tmp_path / "another")})
    wait_until(lambda: not list(tmp_path.glob("store/work/*.lock")))
    assert gateway.reload(keys=[ann, bob])

    assert ids_in(sdk, ended(sdk, batch).output_file_id) == ids_of(requests)
    assert len(answers.asked) <= 100 + SLOTS + 2


def test_a_full_disk_holds_the_results_and_repeats_no_line(serve, monkeypatch):
    sdk, answers = serve(allowed=5, jobs={"lookahead": 3})
    batch = submit(sdk, lines(60))
    wait_until(lambda: completed(sdk, batch) == 5)
    refused = []

    def full(self, key, name, content):
        refused.append(name)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(FilesystemStore, "add_file", full)
        answers.allow()
        wait_until(lambda: len(refused) > 2 * len(set(refused)))
        assert len(answers.asked) < 20

    assert ids_in(sdk, ended(sdk, batch).output_file_id) == ids_of(lines(60))
    assert sorted(answers.asked) == ids_of(lines(60))


@pytest.mark.parametrize("lands", [False, True])
def test_a_fault_at_any_write_leaves_each_line_once_and_no_other_file(serve, monkeypatch, lands):
    """Each batch has a later write fail, before or after it is made, until none is left to fail."""
    monkeypatch.setattr("gateway.jobs.runner.RETRY_S", 0)
    monkeypatch.setattr("gateway.storage.outage.FIRST_PAUSE_S", 0)
    sdk, answers = serve()
    fuse = {"writes": 0, "fails_at": 0}

    def faulty(write):
        async def call(self, key, *args, **options):
            is_users = write.__name__ == "put" and not options.get("force")
            fuse["writes"] += not is_users
            if is_users or fuse["writes"] != fuse["fails_at"]:
                return await write(self, key, *args, **options)
            if lands:
                await write(self, key, *args, **options)
            raise UnavailableError("The store is down.")

        return call

    for name in ("put", "add_file", "remove_files", "delete"):
        monkeypatch.setattr(Store, name, faulty(getattr(Store, name)))
    outputs = set()
    for fails_at in count(1):
        fuse.update(writes=0, fails_at=fails_at)
        requests = [*lines(1, f"{fails_at}-"), lines(1)[0] | {"body": {}}]
        batch = ended(sdk, submit(sdk, requests))
        outputs |= {batch.output_file_id, batch.error_file_id}
        wait_until(lambda: not list(sdk.store.glob("*/jobs/*")))

        assert ids_in(sdk, batch.output_file_id) == [f"{fails_at}-0"]
        assert ids_in(sdk, batch.error_file_id) == ["0"]
        assert {file.id for file in sdk.files.list(purpose="batch_output")} == outputs
        if fuse["writes"] < fails_at:
            break
    assert fails_at > 10
    assert len(answers.asked) == fails_at
