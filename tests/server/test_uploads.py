"""The Uploads API, through the OpenAI SDK."""

import asyncio
import base64
import errno
import hashlib
import json
import random
import threading

import openai
import pytest
from openai.types import Upload
from openai.types.uploads import UploadPart

from gateway.core.errors import UnavailableError
from gateway.server.routes import uploads as routes
from gateway.storage import upload_parts, uploads
from gateway.storage.bucket.client import PART_BYTES
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.store import Store
from tests.support import media
from tests.support.faults import connect
from tests.support.media import user
from tests.support.schemas import check
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

NEW = {"bytes": 6, "filename": "a.txt", "mime_type": "text/plain", "purpose": "user_data"}
KB = 1024


def begin(sdk, *pieces, **fields):
    """The ids of a new upload, and of a part for each piece."""
    upload = sdk.uploads.create(**NEW | {"bytes": sum(map(len, pieces))} | fields)
    return upload.id, [add(sdk, upload.id, piece) for piece in pieces]


def add(sdk, upload, data):
    return sdk.uploads.parts.create(upload, data=data).id


def content(sdk, done):
    return sdk.files.content(done.file.id).read()


def md5(data):
    return hashlib.md5(data).hexdigest()


def parts_in(folder):
    return list(folder.glob("*/uploads/*/part_*"))


@pytest.fixture
def replicas(start, tmp_path):
    """The clients of two gateways that share a store."""
    first, second = (start(StandIn(), store={"dir": tmp_path}) for _ in "ab")
    with first.sdk() as one, second.sdk() as two:
        yield one, two


@pytest.fixture
def pause(monkeypatch):
    """Holds the first call of an async method. Returns events: it has come, and it may go on."""
    reached, resume = threading.Event(), threading.Event()

    def pause(kind, name):
        method = getattr(kind, name)

        async def held(*args, **options):
            if not reached.is_set():
                reached.set()
                await asyncio.to_thread(resume.wait)
            return await method(*args, **options)

        monkeypatch.setattr(kind, name, held)
        return reached, resume

    yield pause
    resume.set()


def test_the_sdks_own_loop_makes_a_file_that_is_prepared_like_any_other(
    sdk, backend, jobs, tmp_path
):
    (path := tmp_path / "é 写真.mp4").write_bytes(data := media.video(4.1, size=(176, 92)))
    done = sdk.uploads.upload_file_chunked(
        file=path, mime_type="video/mp4", purpose="vision", part_size=5000, md5=md5(data)
    )
    assert done.status == "completed"
    assert (done.file.filename, done.file.bytes) == (path.name, len(data))
    assert (done.file.purpose, done.file.status) == ("vision", "processed")
    assert sdk.files.list().data == [done.file]
    assert content(sdk, done) == data
    wait_until(lambda: "analyse_video" in jobs)
    part = {"type": "file", "file": {"file_id": done.file.id}}
    sdk.chat.completions.create(model="omni", messages=[user(part)])
    assert [item.kind for item in backend.seen] == ["video"]
    assert jobs == ["probe", "index_video", "analyse_video", "render_media"]


def test_completing_gives_the_files_kind_in_a_header(sdk):
    upload, parts = begin(sdk, media.image())
    reply = sdk.uploads.with_raw_response.complete(upload, part_ids=parts)
    assert reply.headers["x-gateway-media-kind"] == "image"


def test_each_reply_has_its_documented_shape(gateway, key):
    client = gateway.with_key(key)
    made = client.send("/v1/uploads", NEW).json
    check(made, "Upload", Upload)
    assert made["expires_at"] == made["created_at"] + 3600
    part = client.form(f"/v1/uploads/{made['id']}/parts", ("data", ("blob", b"abcdef"))).json
    check(part, "UploadPart", UploadPart)
    assert part["upload_id"] == made["id"]
    done = client.send(f"/v1/uploads/{made['id']}/complete", {"part_ids": [part["id"]]}).json
    check(done, "Upload", Upload)


@pytest.mark.parametrize("size", [0, 1, 4095, 4096, 4097, 20_000])
def test_content_survives_every_boundary_of_a_step_and_a_group(sdk, monkeypatch, size):
    monkeypatch.setattr(upload_parts, "_STEP_BYTES", 1024)
    monkeypatch.setattr(upload_parts, "_GROUP_BYTES", 8192)
    data = random.Random(size).randbytes(size)
    done = sdk.uploads.upload_file_chunked(
        file=data, **NEW | {"bytes": size}, part_size=4096, md5=md5(data)
    )
    assert content(sdk, done) == data


def test_parts_go_to_any_replica_in_parallel_and_part_ids_decide_the_order(
    replicas, threads, tmp_path
):
    pieces = [f"piece {number}\n".encode() for number in range(70)]
    upload = replicas[0].uploads.create(**NEW | {"bytes": sum(map(len, pieces))}).id
    sent = {at: threads.submit(add, replicas[at % 2], upload, pieces[at]) for at in range(70)[::-1]}
    add(replicas[0], upload, b"never used")
    done = replicas[1].uploads.complete(upload, part_ids=[sent[at].result() for at in range(70)])
    assert content(replicas[0], done) == b"".join(pieces)
    assert parts_in(tmp_path) == []


def test_replicas_that_share_only_a_bucket_share_an_upload(bucket, start, tmp_path):
    pieces = [random.Random(1).randbytes(PART_BYTES + 1), b"the end"]
    first, second = (start(StandIn(), store={"url": bucket.url, "dir": tmp_path / n}) for n in "ab")
    with first.sdk() as one, second.sdk() as two:
        upload, parts = begin(one, pieces[0], bytes=PART_BYTES + 8, purpose="batch")
        parts.append(add(two, upload, pieces[1]))
        done = two.uploads.complete(upload, part_ids=parts)
        assert one.uploads.complete(upload, part_ids=parts) == done
        assert content(one, done) == b"".join(pieces)
    assert [name for name in bucket.sizes() if "part_" in name] == []


def test_a_refused_completion_names_its_cause_and_loses_no_part(sdk):
    upload, (first, second) = begin(sdk, b"abc", b"def")
    foreign = begin(sdk, b"def")[1][0]
    for fields, param, words in [
        ({"part_ids": [first]}, "part_ids", "hold 3 bytes, and the upload was created for 6"),
        ({"part_ids": []}, "part_ids", "hold 0 bytes"),
        ({"part_ids": [first, first]}, "part_ids[1]", "listed twice"),
        ({"part_ids": [first, foreign]}, "part_ids[1]", "not a part of this upload"),
        ({"part_ids": ["../record.json", second]}, "part_ids[0]", "not a part of this upload"),
        ({"part_ids": [first, 2]}, "part_ids[1]", "string"),
        ({"part_ids": [second, first], "md5": md5(b"abcdef")}, "md5", md5(b"defabc")),
        ({"part_ids": [first, second], "md5": "abc"}, "md5", "32 hex digits"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words) as refused:
            sdk.uploads.complete(upload, **fields)
        assert refused.value.param == param
    assert sdk.files.list().data == []
    assert content(sdk, sdk.uploads.complete(upload, part_ids=[first, second])) == b"abcdef"


@pytest.mark.parametrize(
    "given", [md5(b"abc").upper(), base64.b64encode(bytes.fromhex(md5(b"abc"))).decode()]
)
def test_an_md5_may_be_in_capitals_or_base64(sdk, given):
    upload, parts = begin(sdk, b"abc")
    assert sdk.uploads.complete(upload, part_ids=parts, md5=given).status == "completed"


def test_completing_again_gives_the_same_file_and_nothing_else_may_follow(sdk):
    upload, parts = begin(sdk, b"abc", b"def")
    done = sdk.uploads.complete(upload, part_ids=parts, md5=md5(b"abcdef"))
    assert sdk.uploads.complete(upload, part_ids=parts, md5=md5(b"abcdef")) == done
    for late in (
        lambda: sdk.uploads.complete(upload, part_ids=parts[::-1]),
        lambda: sdk.uploads.complete(upload, part_ids=parts, md5=md5(b"other")),
        lambda: sdk.uploads.cancel(upload),
        lambda: add(sdk, upload, b"g"),
    ):
        with pytest.raises(openai.BadRequestError, match=f"already completed.*{done.file.id}"):
            late()
    assert sdk.files.list().data == [done.file]
    sdk.files.delete(done.file.id)
    assert sdk.uploads.complete(upload, part_ids=parts) == done
    assert sdk.files.list().data == []


def test_cancelling_may_be_repeated_and_nothing_else_may_follow(sdk):
    upload, parts = begin(sdk, b"abc")
    assert [sdk.uploads.cancel(upload).status for _ in "ab"] == ["cancelled"] * 2
    with pytest.raises(openai.BadRequestError, match="already cancelled"):
        sdk.uploads.complete(upload, part_ids=parts)
    with pytest.raises(openai.BadRequestError, match="already cancelled"):
        add(sdk, upload, b"d")


STEPS = [(Store, "checkout"), (Store, "add_file"), (Store, "put"), (Store, "remove_files")]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step[1])
def test_two_completions_at_once_make_one_file(replicas, threads, pause, step):
    upload, parts = begin(replicas[0], b"abc", b"def")
    reached, resume = pause(*step)
    slow = threads.submit(replicas[0].uploads.complete, upload, part_ids=parts)
    assert reached.wait(30)
    done = replicas[1].uploads.complete(upload, part_ids=parts)
    assert content(replicas[1], done) == b"abcdef"
    resume.set()
    assert slow.result() == done
    assert replicas[0].files.list().data == [done.file]


@pytest.mark.parametrize("step", STEPS[:2], ids=lambda step: step[1])
def test_a_cancel_that_wins_a_race_leaves_no_file(sdk, threads, pause, step):
    upload, parts = begin(sdk, b"abc")
    reached, resume = pause(*step)
    slow = threads.submit(sdk.uploads.complete, upload, part_ids=parts)
    assert reached.wait(30)
    assert sdk.uploads.cancel(upload).status == "cancelled"
    resume.set()
    with pytest.raises(openai.BadRequestError, match="already cancelled"):
        slow.result()
    assert sdk.files.list().data == []


def test_a_cancel_that_loses_a_race_is_refused(sdk, threads, pause):
    upload, parts = begin(sdk, b"abc")
    reached, resume = pause(Store, "add_file")
    slow = threads.submit(sdk.uploads.cancel, upload)
    assert reached.wait(30)
    done = sdk.uploads.complete(upload, part_ids=parts)
    resume.set()
    with pytest.raises(openai.BadRequestError, match="already completed"):
        slow.result()
    assert content(sdk, done) == b"abc"


def test_a_part_that_arrives_during_a_cancel_is_not_kept(start, tmp_path, threads, pause):
    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        upload, _ = begin(sdk, b"abc")
        reached, resume = pause(Store, "add_file")
        slow = threads.submit(add, sdk, upload, b"def")
        assert reached.wait(30)
        sdk.uploads.cancel(upload)
        resume.set()
        with pytest.raises(openai.BadRequestError, match="already cancelled"):
            slow.result()
    assert parts_in(tmp_path) == []


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step[1])
def test_a_completion_that_fails_at_any_step_can_be_sent_again(sdk, monkeypatch, step):
    async def down(*_, **__):
        raise UnavailableError("The store is down.")

    upload, parts = begin(sdk, b"abc", b"def")
    with monkeypatch.context() as patch:
        patch.setattr(*step, down)
        with pytest.raises(openai.InternalServerError, match="down"):
            sdk.uploads.complete(upload, part_ids=parts)
    done = sdk.uploads.complete(upload, part_ids=parts)
    assert sdk.files.list().data == [done.file]
    assert content(sdk, done) == b"abcdef"


def test_a_completion_outlasts_its_client(gateway, sdk, key, pause):
    upload, parts = begin(sdk, b"abc")
    reached, resume = pause(Store, "checkout")
    body = json.dumps({"part_ids": parts})
    with connect(gateway) as client:
        client.sendall(
            f"POST /v1/uploads/{upload}/complete HTTP/1.1\r\nhost: localhost\r\n"
            f"authorization: Bearer {key}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        assert reached.wait(30)
    assert sdk.files.list().data == []
    resume.set()
    [file] = wait_until(lambda: sdk.files.list().data)
    assert sdk.uploads.complete(upload, part_ids=parts).file == file


def test_an_upload_can_be_cancelled_on_a_full_disk(start, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        upload, _ = begin(sdk, b"abc")
        monkeypatch.setattr(FilesystemStore, "add_file", full)
        assert sdk.uploads.cancel(upload).status == "cancelled"
    assert parts_in(tmp_path) == []


def test_another_key_cannot_touch_an_upload(gateway, sdk):
    upload, parts = begin(sdk, b"abc")
    with gateway.sdk("another key") as other:
        for use in (
            lambda: add(other, upload, b"d"),
            lambda: other.uploads.complete(upload, part_ids=parts),
            lambda: other.uploads.cancel(upload),
        ):
            with pytest.raises(openai.NotFoundError, match="no upload"):
                use()
    assert content(sdk, sdk.uploads.complete(upload, part_ids=parts)) == b"abc"


def test_an_abandoned_upload_expires_and_its_parts_are_removed(start, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.storage.store.SWEEP_S", 0.1)
    monkeypatch.setattr(uploads, "LIFETIME_S", 3)
    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        upload, parts = begin(sdk, b"abc")
        wait_until(lambda: not parts_in(tmp_path))
        with pytest.raises(openai.NotFoundError, match="expired"):
            sdk.uploads.complete(upload, part_ids=parts)


def test_parts_count_as_they_arrive_and_a_file_needs_only_its_own_size(start, tmp_path):
    pieces = [random.Random(seed).randbytes(300 * KB) for seed in range(3)]
    with start(StandIn(), store={"dir": tmp_path, "max_key_bytes": 1000 * KB}).sdk() as sdk:
        first, _ = begin(sdk, *pieces)
        with pytest.raises(openai.APIStatusError, match=r"store\.max_key_bytes"):
            begin(sdk, pieces[0])
        sdk.uploads.cancel(first)
        upload, parts = begin(sdk, *pieces)
        done = sdk.uploads.complete(upload, part_ids=parts)
        assert content(sdk, done) == b"".join(pieces)
        begin(sdk, bytes(20 * KB))
        with pytest.raises(openai.APIStatusError, match=r"store\.max_key_bytes"):
            begin(sdk, pieces[0])


@pytest.mark.parametrize(
    ("section", "name"),
    [("server", "max_upload_bytes"), ("store", "max_key_bytes"), ("store", "max_bytes")],
)
def test_a_file_that_could_never_be_kept_is_refused_at_once(start, tmp_path, section, name):
    config = {"server": {}, "store": {"dir": tmp_path}}
    config[section][name] = 10**6
    gateway = start(StandIn(), **config)
    assert gateway.send("/v1/uploads", NEW | {"bytes": 10**6}).status == 200
    refused = gateway.send("/v1/uploads", NEW | {"bytes": 10**6 + 1})
    assert refused.status == 413
    assert f"{section}.{name}" in refused.json["error"]["message"]


def test_a_part_has_a_largest_size(sdk, monkeypatch):
    monkeypatch.setattr(routes, "MAX_PART_BYTES", 1000)
    upload, _ = begin(sdk, bytes(1000))
    for size in (1001, 200_000):  # the second is refused by its length, unread
        with pytest.raises(openai.APIStatusError, match="the limit is 1000") as refused:
            add(sdk, upload, bytes(size))
        assert refused.value.status_code == 413


def test_an_upload_holds_only_so_many_parts_and_bytes(sdk, monkeypatch):
    monkeypatch.setattr(upload_parts, "MAX_UPLOAD_PARTS", 3)
    monkeypatch.setattr(upload_parts, "MAX_PART_BYTES", 10)
    upload, parts = begin(sdk, b"abc", b"def")
    with pytest.raises(openai.BadRequestError, match="would hold 23 bytes"):
        add(sdk, upload, bytes(17))
    add(sdk, upload, bytes(16))
    with pytest.raises(openai.BadRequestError, match="has 3 parts"):
        add(sdk, upload, b"g")
    assert content(sdk, sdk.uploads.complete(upload, part_ids=parts)) == b"abcdef"


def test_the_work_of_adding_parts_grows_no_faster_than_their_number(sdk, monkeypatch):
    listed, file_names = [], Store.file_names

    async def counted(*args):
        listed.extend(names := await file_names(*args))
        return names

    monkeypatch.setattr(Store, "file_names", counted)
    monkeypatch.setattr(upload_parts, "_LISTING_RATIO", 2)
    monkeypatch.setattr(upload_parts, "MAX_UPLOAD_PARTS", 50)
    upload, _ = begin(sdk, *[b"a"] * 50)
    assert len(listed) < 4 * 50
    with pytest.raises(openai.BadRequestError, match="has 50 parts"):
        add(sdk, upload, b"a")


def test_expires_after_is_the_files_lifetime(sdk):
    upload, parts = begin(sdk, b"abc", expires_after={"anchor": "created_at", "seconds": 7200})
    file = sdk.uploads.complete(upload, part_ids=parts).file
    assert file.expires_at == file.created_at + 7200


def test_a_file_is_probed_unless_it_holds_a_batch(sdk, jobs):
    def statuses(purpose):
        upload, parts = begin(sdk, data := bytes(range(255)), purpose=purpose)
        whole = sdk.files.create(file=("a.jsonl", data), purpose=purpose)
        return whole.status, sdk.uploads.complete(upload, part_ids=parts).file.status

    assert statuses("batch") == ("processed", "processed")
    assert jobs == []
    assert statuses("user_data") == ("error", "error")
    assert sdk.files.list(purpose="batch_output").data == []


@pytest.mark.parametrize(
    ("body", "param"),
    [
        *((NEW | {"bytes": size}, "bytes") for size in (-1, 1.5, True, "many", 8 * 2**30 + 1)),
        *((NEW | {"filename": name}, "filename") for name in ("", "a" * 256, None)),
        ({"bytes": 1, "filename": "a", "purpose": "vision"}, "mime_type"),
        (NEW | {"purpose": "batch_output"}, "purpose"),
        (NEW | {"size": 1}, "size"),
        (NEW | {"expires_after": {"anchor": "now", "seconds": 1}}, "expires_after.anchor"),
        *((NEW | {"expires_after": {"seconds": s}}, "expires_after.seconds") for s in (0, 10**9)),
        *((body, None) for body in (b"", b"[]", b"{", b"\xff", b"[" * 5000)),
    ],
)
def test_a_bad_upload_is_named(gateway, body, param):
    assert gateway.send("/v1/uploads", body).error == (400, "invalid_request", param)


def test_a_large_json_body_is_refused(gateway):
    assert gateway.send("/v1/uploads", bytes(2**20 + 1)).status == 413


DATA = ("data", ("blob", b"a"))


@pytest.mark.parametrize(
    "fields",
    [
        [("data", "text")],
        [("file", DATA[1])],
        [DATA, DATA],
        [DATA, ("n", "1")],
        [("data", ("b", b""))],
    ],
)
def test_a_bad_part_is_named(gateway, fields):
    upload = gateway.send("/v1/uploads", NEW).json["id"]
    reply = gateway.form(f"/v1/uploads/{upload}/parts", *fields)
    assert reply.error == (400, "invalid_request", "data")


@pytest.mark.parametrize("name", ["..", "%00", "upload_" + "0" * 34, "x" * 5000])
def test_an_id_is_never_a_path(gateway, name):
    assert gateway.send(f"/v1/uploads/{name}/cancel", b"").error == (404, "upload_not_found", None)
