"""`keys.replaces`: a new key takes over what earlier ones stored."""

import asyncio
import json
import pickle
import subprocess
from contextlib import aclosing, contextmanager

import openai
import pytest
import yaml

from gateway.config.auth import KeySettings, hashed
from gateway.config.load import load_settings
from gateway.config.rotation import resolve_rotations
from gateway.config.settings import StoreSettings
from gateway.core.errors import ConfigError, UnavailableError
from gateway.core.keys import KeyHistory, KeyRef, KeyUse, key_id_of, name_id_of, owner_of
from gateway.runtime.keys import KeyDirectory
from gateway.storage.key_history import KeyHistoryStore
from gateway.storage.store import Store
from tests.support import batches
from tests.support.commands import COMMAND
from tests.support.media import user
from tests.support.serving import running_gateway, wait_until
from tests.support.stand_in import StandIn

FIRST, SECOND, THIRD, OTHER = (f"sk-{word}-0123456789" for word in ("one", "two", "three", "bob"))
KB = 1024


def sha(secret):
    return hashed(secret.encode())


def entry(name, secret, replaces=()):
    """A key as `omni-gateway key` writes it, by its hash."""
    return {"name": name, "key": sha(secret), "replaces": replaces}


def ref(secret):
    return KeyRef(key_id_of(sha(secret)), owner_of(secret))


def store_file(gateway, secret, data=b"Some words."):
    with gateway.sdk(secret) as sdk:
        return sdk.files.create(file=("a.jsonl", data), purpose="batch").id


def files_of(gateway, secret):
    reply = gateway.with_key(secret).send("/v1/files?order=asc")
    return [file["id"] for file in reply.json["data"]]


@pytest.fixture(scope="module")
def model():
    stand_in = StandIn().start()
    yield stand_in
    stand_in.stop()


@pytest.fixture
def serve(model, tmp_path):
    """Runs a gateway with these keys, on the test's one store."""

    @contextmanager
    def serve(*keys, **store):
        backends, store = [{"url": model.url}], {"dir": tmp_path, **store}
        with running_gateway(backends=backends, keys=list(keys), store=store) as gateway:
            yield gateway

    return serve


@pytest.mark.parametrize(
    "earlier",
    [FIRST, [FIRST], sha(FIRST), [sha(FIRST).upper()], "alice", f"owner:{owner_of(FIRST)}"],
)
def test_a_key_takes_over_however_the_earlier_one_is_written(serve, caplog, earlier):
    with serve(entry("alice", FIRST), entry("bob", OTHER)) as gateway:
        old, bobs = store_file(gateway, FIRST), store_file(gateway, OTHER)
    with serve(entry("alice", SECOND, earlier), entry("bob", OTHER)) as gateway:
        new = store_file(gateway, SECOND)
        assert files_of(gateway, SECOND) == [old, new]
        assert files_of(gateway, OTHER) == [bobs]
        assert gateway.with_key(FIRST).send("/v1/files").status == 401
    assert "replaces" not in caplog.text


def test_it_can_page_read_use_and_delete_files_and_finish_uploads(serve, model):
    new = {"bytes": 6, "filename": "a.txt", "mime_type": "text/plain", "purpose": "user_data"}
    with serve(entry("alice", FIRST)) as gateway, gateway.sdk(FIRST) as sdk:
        old = [store_file(gateway, FIRST) for _ in "abc"]
        finished, dropped = (sdk.uploads.create(**new).id for _ in "ab")
        parts = [sdk.uploads.parts.create(finished, data=b"abc").id]
    with serve(entry("alice", SECOND, sha(FIRST))) as gateway, gateway.sdk(SECOND) as sdk:
        own = store_file(gateway, SECOND)
        parts.append(sdk.uploads.parts.create(finished, data=b"def").id)
        joined = sdk.uploads.complete(finished, part_ids=parts).file.id
        assert sdk.uploads.cancel(dropped).status == "cancelled"
        assert [file.id for file in sdk.files.list(limit=2)] == [joined, own, *old[::-1]]
        assert sdk.files.content(joined).read() == b"abcdef"
        part = {"type": "file", "file": {"file_id": old[0]}}
        sdk.chat.completions.create(model="omni", messages=[user(part)])
        assert "Some words." in str(model.requests[-1]["messages"])
        sdk.files.delete(old[0])
        assert files_of(gateway, SECOND) == [*old[1:], own, joined]


def test_it_can_read_continue_and_delete_responses(serve, model):
    with serve(entry("alice", FIRST)) as gateway, gateway.sdk(FIRST) as sdk:
        first = sdk.responses.create(model="omni", input="One").id
        old = sdk.responses.create(model="omni", input="Two", previous_response_id=first).id
    with serve(entry("alice", SECOND, "alice")) as gateway, gateway.sdk(SECOND) as sdk:
        assert sdk.responses.retrieve(old).previous_response_id == first
        new = sdk.responses.create(model="omni", input="Three", previous_response_id=old).id
        for each in first, old:
            sdk.responses.delete(each)
        with pytest.raises(openai.NotFoundError):
            sdk.responses.retrieve(old)
        sdk.responses.create(model="omni", input="Four", previous_response_id=new)
    asked = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]
    assert asked == ["One", "Two", "Three", "Four"]


def test_unfinished_jobs_go_on_under_the_new_key(serve, model, monkeypatch):
    answers, probes = batches.Answers(allowed=0), batches.Answers()

    async def answer(request):
        return await (answers if "Question" in await request.text() else probes)(request)

    monkeypatch.setattr(model, "answer", answer)
    with serve(entry("old", FIRST)) as gateway, gateway.sdk(FIRST) as sdk:
        text = sdk.files.create(file=("a.txt", b"Some words."), purpose="user_data").id
        lines = [batches.line(name, {"type": "file", "file": {"file_id": text}}) for name in "ab"]
        kept, dropped = batches.submit(sdk, lines), batches.submit(sdk, batches.lines(2))
        response = sdk.responses.create(model="omni", input="Question", background=True)
    with serve(entry("new", SECOND, sha(FIRST))) as gateway, gateway.sdk(SECOND) as sdk:
        assert [batch.id for batch in sdk.batches.list()] == [dropped.id, kept.id]
        sdk.batches.cancel(dropped.id)
        answers.allow()
        assert batches.ids_in(sdk, batches.ended(sdk, kept).output_file_id) == ["a", "b"]
        assert batches.ended(sdk, dropped).status == "cancelled"
        assert batches.settled(sdk, response).status == "completed"
        usage = gateway.with_key(SECOND).send("/v1/gateway/usage").json["data"]
        assert [each["key"] for each in usage] == ["new"]


def test_in_an_overlap_both_work_and_only_the_new_key_sees_both(serve):
    keys = entry("alice-old", FIRST), entry("alice", SECOND, "alice-old")
    with serve(*keys) as gateway, serve(*keys) as replica:
        old, new = store_file(gateway, FIRST), store_file(gateway, SECOND)
        assert files_of(gateway, SECOND) == [old, new]
        assert files_of(gateway, FIRST) == [old]
        wait_until(lambda: files_of(replica, SECOND) == [old, new])


def test_a_second_rotation_need_name_only_the_last_key(serve):
    with serve(entry("a", FIRST)) as gateway:
        old = store_file(gateway, FIRST)
    with serve(entry("b", SECOND, sha(FIRST))) as gateway:
        newer = store_file(gateway, SECOND)
    with serve(entry("c", THIRD, sha(SECOND))) as gateway:
        assert files_of(gateway, THIRD) == [old, newer]


def test_a_takeover_that_was_undone_is_not_passed_on(serve, caplog):
    with serve(entry("bob", OTHER), entry("alice", FIRST, OTHER)) as gateway:
        bobs = store_file(gateway, OTHER)
        assert files_of(gateway, FIRST) == [bobs]
    with serve(entry("bob", OTHER), entry("alice", FIRST)) as gateway:
        own = store_file(gateway, FIRST)
        assert files_of(gateway, FIRST) == [own]
        wait_until(lambda: "no longer has 'replaces'" in caplog.text)
    with serve(entry("bob", OTHER), entry("alice", SECOND, FIRST)) as gateway:
        assert files_of(gateway, SECOND) == [own]


def test_a_hash_with_no_record_is_reported_and_one_refused_request_mends_it(serve, caplog):
    with serve() as gateway:  # which records no key, as earlier releases did not
        old = store_file(gateway, FIRST)
    with serve(entry("alice", SECOND, sha(FIRST))) as gateway:
        assert "keys[0].replaces[0], of the key 'alice': the store has no record" in caplog.text
        assert files_of(gateway, SECOND) == []
        assert gateway.with_key(FIRST).send("/v1/models").status == 401
        assert files_of(gateway, SECOND) == [old]
    with serve(entry("alice", SECOND, sha(FIRST))) as gateway:
        assert files_of(gateway, SECOND) == [old]


def test_a_key_that_the_config_spelled_out_needs_no_request_to_be_known(serve, tmp_path):
    with serve() as gateway:
        old = store_file(gateway, FIRST)
    with serve({"name": "alice", "key": FIRST}):
        wait_until(lambda: list(tmp_path.glob("*/keys/*/use-*")))
    with serve(entry("alice", SECOND, "alice")) as gateway:
        assert files_of(gateway, SECOND) == [old]


def test_an_entry_that_matches_nothing_is_reported_and_no_key_is_written_down(
    serve, caplog, tmp_path
):
    with serve(entry("alice", SECOND, [FIRST, f"owner:{'1' * 32}"])) as gateway:
        store_file(gateway, SECOND)
    assert "replaces[0], of the key 'alice': nothing is stored under this key" in caplog.text
    assert "replaces[1], of the key 'alice': nothing is stored under this owner" in caplog.text
    paths = list(tmp_path.rglob("*"))
    written = caplog.text + str(paths) + "".join(p.read_text() for p in paths if p.is_file())
    secrets = FIRST, SECOND, sha(FIRST)[7:], sha(SECOND)[7:]
    assert [secret for secret in secrets if secret in written] == []


def test_rotating_does_not_add_to_the_quota(serve):
    limit = {"max_key_bytes": 500 * KB}
    with serve(entry("old", FIRST), **limit) as gateway:
        old = store_file(gateway, FIRST, bytes(300 * KB))
    with serve(entry("old", FIRST), entry("new", SECOND, "old"), **limit) as gateway:
        with pytest.raises(openai.APIStatusError, match="max_key_bytes"):
            store_file(gateway, SECOND, b"a" * 300 * KB)
        gateway.with_key(SECOND).send(f"/v1/files/{old}", method="DELETE")
        store_file(gateway, SECOND, b"a" * 300 * KB)
        with pytest.raises(openai.APIStatusError, match="max_key_bytes"):
            store_file(gateway, FIRST, bytes(300 * KB))


def test_while_the_history_cannot_be_read_files_are_a_503_and_chat_goes_on(serve, monkeypatch):
    async def down(*_):
        raise UnavailableError("The store is down.")

    with serve(entry("alice", FIRST)) as gateway:
        old = store_file(gateway, FIRST)
    monkeypatch.setattr(KeyHistoryStore, "read", down)
    with serve(entry("alice", SECOND, sha(FIRST))) as gateway:
        client = gateway.with_key(SECOND)
        assert client.send(f"/v1/files/{old}").error == (503, "unavailable", None)
        assert client.chat().status == 200
        monkeypatch.undo()
        wait_until(lambda: client.answers(f"/v1/files/{old}"))


def test_a_reload_rotates_every_worker_with_what_the_command_printed(launch, model):
    gateway = launch(
        backends=[{"url": model.url}], keys=[entry("alice", FIRST)], server={"workers": 2}
    )
    old = store_file(gateway, FIRST)
    assert gateway.reload(keys=[entry("alice", SECOND, "alice")])
    assert [files_of(gateway, SECOND) for _ in range(8)] == [[old]] * 8
    newer = store_file(gateway, SECOND)
    command = COMMAND, "key", "alice", "--replaces", "-"
    made = subprocess.run(command, input=f"{SECOND}\n", capture_output=True, text=True, check=True)
    assert SECOND not in made.stderr
    assert gateway.reload(**yaml.safe_load(made.stderr.split("\n\n")[1]))
    assert [files_of(gateway, made.stdout.strip()) for _ in range(8)] == [[old, newer]] * 8
    assert gateway.with_key(SECOND).chat().status == 401


def test_a_job_runs_as_its_own_key_and_then_as_the_one_that_replaces_it(tmp_path):
    async def principals():
        settings = StoreSettings(dir=tmp_path)
        async with (
            aclosing(Store(settings)) as store,
            aclosing(KeyDirectory(store, settings)) as directory,
        ):
            found = []
            for keys in (
                [entry("old", FIRST), entry("new", SECOND, FIRST)],
                [entry("new", SECOND, sha(FIRST))],
                [entry("other", SECOND)],
            ):
                directory.configure([KeySettings(**key) for key in keys])
                directory.identify(SECOND)
                await directory.wait()
                found.append(directory.principal_for(*ref(FIRST)))
            return found

    overlap, rotated, removed = asyncio.run(principals())
    assert (overlap.name, overlap.owners) == ("old", (owner_of(FIRST),))
    assert (rotated.name, rotated.owners) == ("new", (owner_of(FIRST), owner_of(SECOND)))
    assert rotated.cache_scope == owner_of(SECOND)
    assert removed is None


def resolved(keys, names=None, replaced=None):
    """What each key takes over, where the store has seen each secret in `names` by that name."""
    uses = (KeyUse(*ref(secret), name_id_of(name)) for secret, name in (names or {}).items())
    links = {ref(a).key_id: frozenset([ref(b)]) for a, b in (replaced or {}).items()}
    return resolve_rotations([KeySettings(**k) for k in keys], KeyHistory(frozenset(uses), links))


def test_a_name_means_every_other_key_that_has_had_it():
    names = {FIRST: "alice", SECOND: "alice", THIRD: "alice", OTHER: "bob"}
    found = resolved([entry("alice", THIRD, "alice")], names)
    assert found.earlier == {ref(THIRD).key_id: {ref(FIRST), ref(SECOND)}}


def test_a_key_that_two_claim_by_different_means_goes_to_neither():
    keys = [entry("a", SECOND, ["old", OTHER]), entry("b", THIRD, sha(FIRST))]
    found = resolved(keys, {FIRST: "old"})
    assert found.earlier == {ref(SECOND).key_id: {ref(OTHER)}, ref(THIRD).key_id: set()}
    assert found.conflicts[0].startswith("'a' and 'b' replace the same key")


def test_the_config_outranks_an_earlier_takeover():
    found = resolved([entry("c", THIRD, SECOND), entry("bob", OTHER, FIRST)], {}, {SECOND: FIRST})
    assert found.earlier == {ref(THIRD).key_id: {ref(SECOND)}, ref(OTHER).key_id: {ref(FIRST)}}


@pytest.mark.parametrize("earlier", [[SECOND], [SECOND, FIRST]])
def test_a_key_and_its_successor_may_both_take_over_a_third(earlier):
    found = resolved([entry("b", SECOND, FIRST), entry("c", THIRD, earlier)])
    assert found.earlier[ref(SECOND).key_id] == {ref(FIRST)}
    assert found.earlier[ref(THIRD).key_id] == {ref(FIRST), ref(SECOND)}
    assert found.successor_of(*ref(FIRST)) == ref(THIRD).key_id


def load(tmp_path, keys):
    (file := tmp_path / "config.yaml").write_text(json.dumps({"keys": keys}))
    return load_settings(file, {}, backend_urls=["http://127.0.0.1:9"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ([entry("a", SECOND, FIRST), entry("b", THIRD, sha(FIRST))], "replace the same key"),
        ([entry("a", FIRST), entry("b", SECOND, "a"), entry("c", THIRD, FIRST)], "the same key"),
        ([entry("a", FIRST, SECOND), entry("b", SECOND, "a")], "replace each other"),
        ([entry("a", FIRST, FIRST)], "has this key itself"),
        ([entry("a", SECOND, f"{FIRST}, {THIRD}")], r"replaces\[0\]: write one key"),
        ([entry("a", SECOND, [{"key": FIRST}])], r"replaces\[0\]: write one key"),
        ([entry("a", SECOND, [FIRST, ""])], r"replaces\[1\]: write one key"),
        ([entry("a", SECOND, f"sha256:{FIRST}")], "64 hex digits"),
        ([entry("a", SECOND, f"owner:{FIRST}")], "32 hex digits"),
        ([entry("a", SECOND, True)], "replaces"),
    ],
)
def test_a_mistake_is_named_without_its_secret(tmp_path, keys, words):
    with pytest.raises(ConfigError, match=words) as refused:
        load(tmp_path, keys)
    assert "0123456789" not in str(refused.value)


def test_settings_hold_no_key(tmp_path):
    settings = load(tmp_path, [{"name": "a", "key": SECOND, "replaces": FIRST}])
    assert b"-0123456789" not in pickle.dumps(settings)
