"""`copy-store` puts all of a folder into a bucket, however often it is interrupted."""

import json
import shutil
from contextlib import aclosing

import pytest
from typer.testing import CliRunner

from gateway.cli.main import app
from gateway.config.settings import StoreSettings
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.store import Store
from gateway.storage.types import KINDS, EntryKey
from tests.storage.test_interface import read
from tests.support.s3 import s3_error
from tests.support.stores import SAMPLES

CHAINS = SAMPLES[3]


def copy_store(*words):
    return CliRunner().invoke(app, ["copy-store", *map(str, words)])


def snapshot(folder):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


async def check_opens_whole(sample, place, scratch):
    """The bucket gives every record, chain and file that the folder does."""
    source = FilesystemStore(sample)
    entries = [EntryKey(o, k, n) for o in source.owners() for k in KINDS for n in source.ids(o, k)]
    assert entries
    async with (
        aclosing(Store(StoreSettings(dir=shutil.copytree(sample, scratch / "same")))) as folder,
        aclosing(Store(StoreSettings(**place.settings()))) as bucket,
    ):
        for key in entries:
            assert await bucket.get(key) == await folder.get(key) is not None
            assert await bucket.ids(key.owner, key.kind) == await folder.ids(key.owner, key.kind)
            if key.kind == "responses":
                assert await bucket.chain(key) == await folder.chain(key)
        for path in sample.glob("*/*/*/*"):
            owner, kind, name, file = path.relative_to(sample).parts
            if not file.endswith(".json") and not file.startswith("next-"):
                key = EntryKey(owner, "responses" if kind == "history" else kind, name)
                assert await read(bucket, key, file) == [path.read_bytes()]
        for key in entries:
            await bucket.delete(key)
    assert place.contents() == []


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
async def test_each_sample_opens_whole_from_a_bucket(in_bucket, tmp_path, sample):
    before = snapshot(source := shutil.copytree(sample, tmp_path / "source"))
    assert copy_store(source, in_bucket.url).exit_code == 0
    assert snapshot(source) == before
    await check_opens_whole(sample, in_bucket, tmp_path)


async def test_a_copy_that_is_cut_off_at_each_write_goes_on(in_bucket, bucket, tmp_path):
    allowed = 0

    async def fail_in_time(request, serve):
        if sum(method == "PUT" for method, _ in bucket.server.requests) > allowed:
            return s3_error(403, "AccessDenied")
        return await serve(request)

    bucket.server.fault = fail_in_time
    while (done := copy_store(CHAINS, in_bucket.url)).exit_code:
        assert "Run this again" in done.stderr
        allowed += 1
        bucket.server.requests.clear()
    assert allowed > 3
    bucket.server.requests.clear()
    assert "Copied 0 of 2 entries" in copy_store(CHAINS, in_bucket.url).stdout
    assert [method for method, _ in bucket.server.requests] == ["GET"]
    await check_opens_whole(CHAINS, in_bucket, tmp_path)


async def test_an_expired_response_is_copied_only_as_a_turn_of_a_later_one(in_bucket, tmp_path):
    source = shutil.copytree(CHAINS, tmp_path / "source")
    middle, last = sorted(source.glob("*/responses/*"))
    (middle / "meta.json").write_text('{"format": 4, "expires_at": 1}')
    assert "Expired or deleted: 1" in copy_store(source, in_bucket.url).stdout
    async with aclosing(Store(StoreSettings(**in_bucket.settings()))) as store:
        owner = last.parts[-3]
        assert await store.ids(owner, "responses") == [last.name]
        assert len(await store.chain(EntryKey(owner, "responses", last.name))) == 3


def test_an_entry_that_cannot_be_read_is_named_and_the_rest_are_copied(in_bucket, tmp_path):
    source = shutil.copytree(SAMPLES[0], tmp_path / "source")
    (meta,) = source.glob("*/responses/*/meta.json")
    meta.write_text('{"format": 99}')
    config = {
        "backends": [{"url": "http://127.0.0.1:9"}],
        "store": in_bucket.settings(dir=str(source)),
    }
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    done = copy_store("--config", tmp_path / "c.yaml")
    assert done.exit_code == 1
    assert "Copied 1 of 2 entries" in done.stdout
    assert f"{meta.parent.name} was stored by a newer release" in done.stderr


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ((), "say what to copy"),
        (("a", "b"), "s3://bucket"),
        (("missing", "s3://bucket"), "no store"),
    ],
)
def test_a_mistake_in_the_command_is_named(bucket, words, why):
    done = copy_store(*words)
    assert done.exit_code == 2
    assert why in done.stderr
