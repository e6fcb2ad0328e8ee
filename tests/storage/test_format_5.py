"""The samples of format 5 open whole, from a folder and from a bucket. They never change.

The bucket's sample is the folder's together with `store-4`, so that it has a chain too.
"""

import shutil
from pathlib import Path

import openai
import pytest

from gateway.config.auth import hashed
from tests.support.batches import ended, ids_in, rows, settled
from tests.support.stand_in import StandIn

FOLDER = Path(__file__).parent.parent / "data/store-5"
BUCKET = FOLDER.with_name("bucket-5")
PENDING, COMPLETED = sorted(path.name for path in FOLDER.glob("*/uploads/*"))
PARTS = [path.name.partition("-")[0] for path in FOLDER.glob("*/uploads/*/part_*")]
RESPONSES = sorted(path.name for path in FOLDER.glob("*/*/resp_*"))


@pytest.mark.parametrize("from_bucket", [False, True])
def test_every_kind_of_entry_opens_and_unfinished_work_goes_on(
    start, tmp_path, request, from_bucket
):
    if from_bucket:
        bucket, files = request.getfixturevalue("bucket"), filter(Path.is_file, BUCKET.rglob("*"))
        objects = {str(path.relative_to(BUCKET)): path.read_bytes() for path in files}
        bucket.server.fill(bucket.name, objects)
        store = {"url": bucket.url, "dir": tmp_path}
    else:
        store = {"dir": shutil.copytree(FOLDER, tmp_path / "store")}
    backend = StandIn()
    key = {"name": "new", "key": "new-key", "replaces": hashed(b"old key")}
    with start(backend, store=store, keys=[key]).sdk("new-key") as sdk:
        batches = {batch.metadata["name"]: ended(sdk, batch) for batch in sdk.batches.list()}
        assert {name: batch.status for name, batch in batches.items()} == {
            "ended": "completed",
            "cancelling": "cancelled",
            "running": "completed",
        }
        assert ids_in(sdk, batches["ended"].error_file_id) == ["bad"]
        assert ids_in(sdk, batches["cancelling"].output_file_id) == ["c0"]
        assert ids_in(sdk, batches["cancelling"].error_file_id) == ["c1"]
        answers = [
            row["response"]["body"]["choices"][0]["message"]["content"]
            for row in rows(sdk, batches["running"].output_file_id)
        ]
        assert answers == ["Answer a0", "Answer a1", "Hello.", "Answer b1", "Hello."]

        responses = [settled(sdk, sdk.responses.retrieve(name)) for name in RESPONSES]
        assert [each.status for each in responses] == ["completed", "cancelled", "completed"]
        inputs = [sdk.responses.input_items.list(name).data[0] for name in RESPONSES]
        assert [item.content[0].text for item in inputs] == ["Completed", "Cancelled", "Unfinished"]

        part = sdk.uploads.parts.create(PENDING, data=b"def")
        file = sdk.uploads.complete(PENDING, part_ids=[*PARTS, part.id]).file
        assert sdk.files.content(file.id).read() == b"abcdef"
        with pytest.raises(openai.BadRequestError, match="already completed"):
            sdk.uploads.cancel(COMPLETED)

        older = next(file for file in sdk.files.list() if file.filename == "older.txt")
        assert sdk.files.content(older.id).read() == b"From the older key."

        if from_bucket:
            last = max(path.name for path in FOLDER.with_name("store-4").glob("*/responses/*"))
            sdk.responses.create(input="And?", previous_response_id=last)
            assert [item.kind for item in backend.seen] == ["image"]
