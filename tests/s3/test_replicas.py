"""Real gateway processes that share MinIO and Redis, and no disk."""

import random
from contextlib import ExitStack

import openai
import pytest

from tests.storage.test_bucket_outage import check_outage
from tests.support.batches import Answers, completed, ended, ids_in, ids_of, lines, settled, submit
from tests.support.commands import COMMAND, succeed
from tests.support.deployed import Deployed, RedisServer
from tests.support.s3 import KEY_ID, SECRET
from tests.support.serving import wait_until

MIB = 2**20


@pytest.fixture
def replica(place, stand_ins, tmp_path):
    with ExitStack() as stack:
        stack.callback((redis := RedisServer().start()).stop)

        def replica(name, answer=None, **env):
            (own := tmp_path / name).mkdir()
            backend, entries = stand_ins(name, max_in_flight=3)
            backend.answer = answer
            config = {
                "backends": entries,
                "store": place.settings(),
                "redis": {"url": redis.url, "lease_s": 2, "timeout_s": 1},
                "jobs": {"lookahead": 2},
            }
            env["XDG_CACHE_HOME"] = str(own)
            gateway = stack.enter_context(Deployed(own, env=env, **config))
            gateway.backend, gateway.client = backend, stack.enter_context(gateway.sdk())
            return gateway

        yield replica


def test_replicas_share_uploads_responses_and_a_batch_that_one_dies_in(replica):
    a, b = replica("a"), replica("b")
    one, two, data = a.client, b.client, random.Random(0).randbytes(12 * MIB)
    upload = one.uploads.create(
        bytes=len(data), filename="a", mime_type="text/plain", purpose="batch"
    )
    last = one.uploads.parts.create(upload.id, data=data[11 * MIB :])
    first = two.uploads.parts.create(upload.id, data=data[: 11 * MIB])
    file = one.uploads.complete(upload.id, part_ids=[first.id, last.id]).file
    assert two.files.content(file.id).read() == data

    asked = one.responses.create(model="omni", input="one")
    later = two.responses.create(
        model="omni", input="two", previous_response_id=asked.id, background=True
    )
    assert settled(one, later).status == "completed"
    assert len(one.responses.input_items.list(later.id).data) > 2

    mine = a.backend.answer = Answers(10)
    theirs = b.backend.answer = Answers(10)
    batch = submit(one, requests := lines(140))
    wait_until(lambda: completed(two, batch) == 20, 120)
    a.process.kill()
    theirs.allow()
    assert ids_in(two, ended(two, batch).output_file_id) == ids_of(requests)
    assert sorted([*mine.answered, *theirs.asked]) == ids_of(requests)


def test_a_batch_and_its_files_outlast_a_bucket_that_dies_and_one_that_hangs(replica, s3_server):
    sdk = (gateway := replica("a")).client
    response = sdk.responses.create(model="omni", input="Hi")
    answers = gateway.backend.answer = Answers(5)
    batch = submit(sdk, requests := lines(20))
    wait_until(lambda: completed(sdk, batch) == 5)
    for begin, end in (s3_server.stop, s3_server.start), (s3_server.pause, s3_server.resume):
        begin()
        try:
            answers.allow()
            check_outage(gateway.with_key("any"), batch.input_file_id, response.id)
        finally:
            end()
        wait_until(lambda: gateway.answers("/v1/files"))
    assert ids_in(sdk, ended(sdk, batch).output_file_id) == ids_of(requests)
    assert sorted(filter(None, answers.asked)) == ids_of(requests)
    assert sdk.responses.retrieve(response.id).output_text == "Hello."


def test_a_wrong_secret_is_named_and_not_shown(replica):
    gateway = replica("a", AWS_SECRET_ACCESS_KEY=f"{SECRET}-old")
    with pytest.raises(openai.InternalServerError, match="SignatureDoesNotMatch") as refusal:
        gateway.client.files.list()
    assert refusal.value.status_code == 503
    assert not any(each in gateway.log + refusal.value.message for each in (KEY_ID, SECRET))


def test_a_batch_and_an_upload_go_on_after_their_folder_is_copied(
    replica, launch, stand_ins, place
):
    backend, entries = stand_ins(max_in_flight=3)
    with (old := launch(backends=entries, jobs={"lookahead": 2})).sdk() as sdk:
        answers = backend.answer = Answers(70)
        upload = sdk.uploads.create(bytes=2, filename="a", mime_type="text/plain", purpose="batch")
        first = sdk.uploads.parts.create(upload.id, data=b"a")
        batch = submit(sdk, requests := lines(80))
        wait_until(lambda: completed(sdk, batch) == 70, 120)
    old.process.kill()

    succeed(COMMAND, "copy-store", old.shared / "store", place.url)

    sdk = (new := replica("a", answer=Answers())).client
    assert ids_in(sdk, ended(sdk, batch).output_file_id) == ids_of(requests)
    asked = filter(None, new.backend.answer.asked)  # a health check has no user
    assert sorted([*answers.answered, *asked]) == ids_of(requests)
    last = sdk.uploads.parts.create(upload.id, data=b"b")
    file = sdk.uploads.complete(upload.id, part_ids=[first.id, last.id]).file
    assert sdk.files.content(file.id).read() == b"ab"
