"""Where a test's store is kept, so that one test can run on a folder and on a bucket."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from gateway.storage.bucket.copying import StoreCopy
from gateway.storage.bucket.store import BucketStore
from gateway.storage.filesystem import FilesystemStore
from tests.support.serving import wait_until

SAMPLES = sorted((Path(__file__).parent.parent / "data").glob("store-*"))


class InFolder:
    marks_previous = True  # with the format of a chain

    def __init__(self, folder):
        self.folder = folder

    def settings(self, **more):
        return {"dir": self.folder} | more

    def open(self):
        return FilesystemStore(self.folder)

    def load(self, sample):
        shutil.copytree(sample, self.folder, dirs_exist_ok=True)

    def contents(self):
        """The bytes of each stored file, once however many links it has."""
        return list({p.stat().st_ino: p.read_bytes() for p in self.folder.glob("*/*/*/*")}.values())

    def stored_bytes(self):
        wait_until(lambda: not list(self.folder.glob("work/*")))
        found = (path.stat() for path in self.folder.rglob("*") if path.is_file())
        return sum({file.st_ino: file.st_size for file in found}.values())

    def responses(self):
        """The ids of all that are kept, whether they have ended or not."""
        return sorted(path.name for path in self.folder.glob("*/*/resp_*"))

    def formats(self):
        metas = sorted(self.folder.glob("*/responses/*/meta.json"))
        return [json.loads(meta.read_text())["format"] for meta in metas]


class InBucket:
    """Each gateway gets a folder of its own, so they share nothing but the bucket."""

    marks_previous = False

    def __init__(self, bucket, scratch):
        self.bucket = bucket
        self.url = f"{bucket.url}/a prefix/é%20"
        self._scratch = scratch

    def settings(self, **more):
        return {"url": self.url, "dir": tempfile.mkdtemp(dir=self._scratch)} | more

    def open(self):
        return BucketStore(self.url, Path(self.settings()["dir"]), 0)

    def load(self, sample):
        assert not StoreCopy(FilesystemStore(sample), self.open(), lambda: None).run().faults

    def contents(self):
        return list(map(self.bucket.get, self.bucket.sizes()))

    def stored_bytes(self):
        return sum(self.bucket.sizes().values())

    def responses(self):
        places = (key.split("/")[-2:] for key in self.bucket.sizes())
        return sorted(name for folder, name in places if folder in ("responses", "history"))

    def formats(self):
        records = (self.bucket.get(key) for key in self.bucket.sizes() if "/responses/" in key)
        return [json.loads(record.partition(b"\n")[0])["format"] for record in records]


@pytest.fixture
def place(tmp_path):
    """A folder. tests/s3 runs the same tests with a bucket in its place."""
    return InFolder(tmp_path / "store")


@pytest.fixture
def in_bucket(bucket, tmp_path):
    return InBucket(bucket, tmp_path)
