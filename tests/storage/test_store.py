"""What is stored stays intact: across restarts, crashes, quotas and full disks."""

import base64
import errno
import json
import os
import random
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from gateway.storage.filesystem import FilesystemStore
from tests.support import media
from tests.support.calls import offered
from tests.support.commands import run, serving
from tests.support.serving import running_gateway, wait_until
from tests.support.stand_in import StandIn

FORMAT_1 = Path(__file__).parent.parent / "data/store-1"
FORMAT_2 = FORMAT_1.with_name("store-2")
FORMAT_3 = FORMAT_1.with_name("store-3")
KIB = 1024


def upload(sdk, size, seed=0):
    return sdk.files.create(file=("a", random.Random(seed).randbytes(size)), purpose="user_data")


def stored_bytes(folder):
    return sum(
        {s.st_ino: s.st_size for p in folder.rglob("*") if p.is_file() and (s := p.stat())}.values()
    )


def with_picture(number=0, padding=0):
    url = f"data:image/jpeg;base64,{media.b64(media.image(number=number) + bytes(padding))}"
    return [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]


def test_a_killed_gateway_keeps_what_was_stored_and_shows_no_half_upload(tmp_path):
    backend, store = StandIn().start(), tmp_path / "store"
    config = {"backends": [{"url": backend.url}], "store": {"dir": str(store)}}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    with (
        serving("--config=c.yaml", log=tmp_path / "log") as (gateway, process),
        gateway.sdk() as sdk,
    ):
        file = upload(sdk, 100 * KIB)
        first = sdk.responses.create(model="omni", input=with_picture(9))
        with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as half:
            half.sendall(
                b"POST /v1/files HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer any\r\n"
                b"content-type: multipart/form-data; boundary=x\r\ncontent-length: 9000000\r\n\r\n"
                b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
                + bytes(3_000_000)
            )
            (partial,) = wait_until(
                lambda: [p for p in store.glob("work/*/upload-0") if p.stat().st_size > 10**6]
            )
            process.kill()
            process.wait()
    os.utime(partial.parent, (0, 0))
    with running_gateway(**config) as gateway, gateway.sdk() as sdk:
        assert sdk.files.list().data == [file]
        assert sdk.files.content(file.id).read() == random.Random(0).randbytes(100 * KIB)
        sdk.responses.create(model="omni", input="And?", previous_response_id=first.id)
        assert media.number_on(backend.seen[0].pictures[0]) == 9
        wait_until(lambda: not partial.parent.exists())
    backend.stop()


def test_two_gateways_share_a_store(start, place):
    with (
        start(StandIn(), store=place.settings()).sdk() as one,
        start(StandIn(), store=place.settings()).sdk() as two,
    ):
        file = upload(one, KIB)
        assert two.files.list().data == [file]
        two.files.delete(file.id)
        assert one.files.list().data == []


def test_a_store_of_format_1_opens_intact(start, place):
    """Users have stores like this one. Never make it again: migrate it."""
    place.load(sample := FORMAT_1)
    backend = StandIn()
    with start(backend, store=place.settings()).sdk("old key") as sdk:
        (file,) = sdk.files.list()
        assert sdk.files.content(file.id).read() == b"Bring a hat.\n"
        response = sdk.responses.retrieve(next(sample.glob("*/responses/*")).name)
        assert [item.type for item in response.output] == ["reasoning", "function_call"]
        assert len(sdk.responses.input_items.list(response.id).data) == 1
        result = {
            "type": "function_call_output",
            "call_id": response.output[1].call_id,
            "output": "Sun",
        }
        sdk.responses.create(model="omni", input=[result], previous_response_id=response.id)
    asked, answered, told = backend.requests[-1]["messages"]
    assert media.number_on(backend.seen[0].pictures[0]) == 3
    assert "Bring a hat." in asked["content"][1]["text"]
    assert answered["reasoning"] == "Hm."
    assert answered["tool_calls"][0]["function"]["name"] == "weather"
    assert told["content"] == "Sun"


def test_a_store_of_format_2_opens_with_each_parts_options(start, place):
    place.load(sample := FORMAT_2)
    backend = StandIn()
    with start(backend, store=place.settings()).sdk("old key") as sdk:
        (previous,) = sample.glob("*/responses/*")
        sdk.responses.create(model="omni", input="And?", previous_response_id=previous.name)
        sdk.responses.create(model="omni", input=with_picture())
    clip = backend.requests[-2]["messages"][0]["content"][0]["audio_url"]["url"]
    assert len(base64.b64decode(clip.partition(",")[2])) == 44 + 2 * 16_000
    assert place.formats() == [4 if place.marks_previous else 2, 4, 1]


def test_a_store_of_format_3_opens_with_the_tools_that_were_found(start, place):
    place.load(sample := FORMAT_3)
    backend = StandIn()
    with start(backend, store=place.settings()).sdk("old key") as sdk:
        (previous,) = sample.glob("*/responses/*")
        sdk.responses.create(model="omni", input="And?", previous_response_id=previous.name)
    answers = (m for m in backend.requests[-1]["messages"] if "tool_calls" in m)
    assert [m["tool_calls"][0]["function"]["name"] for m in answers] == [
        "tool_search",
        "tide",
        "log",
    ]
    assert list(offered(backend)) == ["log", "tide"]
    assert place.formats() == [4 if place.marks_previous else 3, 4]


@pytest.mark.parametrize(("meta", "words"), [('{"format": 99}', "newer release"), ("{", "damaged")])
def test_an_entry_that_cannot_be_read_is_named_and_left_alone(start, tmp_path, meta, words):
    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        odd, sound = upload(sdk, 10), upload(sdk, 20)
        (path,) = tmp_path.glob(f"*/files/{odd.id}/meta.json")
        path.write_text(meta)
        FilesystemStore(tmp_path).sweep(path.parents[2].name)
        with pytest.raises(openai.InternalServerError, match=words):
            sdk.files.retrieve(odd.id)
        assert sdk.files.list().data == [sound]
    assert path.read_text() == meta


def test_quotas_hold_for_each_key_and_in_all_and_deleting_frees_space(start, place):
    limits = place.settings(max_key_bytes=500 * KIB, max_bytes=800 * KIB)
    gateway = start(StandIn(), store=limits)
    with gateway.sdk("one") as one, gateway.sdk("two") as two, ThreadPoolExecutor(8) as threads:
        tries = [threads.submit(upload, one, 200 * KIB, seed) for seed in range(8)]
        refusals = [error for attempt in tries if (error := attempt.exception())]
        assert [(e.status_code, "max_key_bytes" in e.message) for e in refusals] == [
            (413, True)
        ] * 6
        upload(two, 200 * KIB)
        with pytest.raises(openai.APIStatusError, match=r"store\.max_bytes"):
            upload(two, 200 * KIB, seed=1)
        one.files.delete(one.files.list().data[0].id)
        upload(two, 200 * KIB, seed=1)


def test_a_response_over_the_quota_is_still_answered_and_says_it_was_not_stored(start, place):
    with start(StandIn(), store=place.settings(max_bytes=0)).sdk() as sdk:
        with sdk.responses.stream(model="omni", input="Hi") as stream:
            response = stream.get_final_response()
        assert response.output_text == "Hello."
        assert response.store is False
        assert "not stored" in response.gateway["notes"][0]


def test_media_is_kept_once_and_goes_with_the_last_entry_that_holds_it(start, place):
    with start(StandIn(), store=place.settings()).sdk() as sdk:
        made = [sdk.responses.create(model="omni", input=with_picture(1, 500 * KIB)) for _ in "ab"]
        made.append(
            sdk.responses.create(model="omni", input="And?", previous_response_id=made[0].id)
        )
        assert 500 * KIB < place.stored_bytes() < 600 * KIB
        for response in made:
            sdk.responses.delete(response.id)
        assert place.stored_bytes() == 0


def test_expired_entries_leave_the_disk_and_nothing_else_does(start, tmp_path):
    (tmp_path / "mine.txt").write_text("abc")
    with start(StandIn(), store={"dir": tmp_path, "ttl_s": 1}).sdk() as sdk:
        upload(sdk, 10 * KIB)
        sdk.responses.create(model="omni", input="Hi")
        wait_until(lambda: not list(tmp_path.glob("*/*/*")))
    assert stored_bytes(tmp_path) == 3


def check_full_disk(sdk, kept, fill):
    with pytest.raises(openai.InternalServerError, match="disk is full") as refusal:
        fill()
    assert refusal.value.status_code == 507
    assert refusal.value.code == "insufficient_storage"
    assert sdk.files.list().data == [kept]
    assert sdk.files.content(kept.id).read() == random.Random(0).randbytes(kept.bytes)


@pytest.mark.parametrize("failing", range(5))
def test_a_write_that_fails_at_any_step_loses_nothing(start, tmp_path, monkeypatch, failing):
    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        kept, calls = upload(sdk, KIB), iter(range(9))

        def fsync(_):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        check_full_disk(sdk, kept, lambda: upload(sdk, KIB, seed=1))
        wait_until(lambda: not list(tmp_path.glob("work/*")))


@pytest.fixture
def small_disk(tmp_path):
    if (
        not shutil.which("mount")
        or run("mount", "-t", "tmpfs", "-o", "size=1m", "x", tmp_path).returncode
    ):
        pytest.skip("mounting a small file system needs root")
    yield tmp_path
    run("umount", "--lazy", tmp_path)


def test_a_really_full_disk_still_reads_and_deletes(small_disk, start):
    with start(StandIn(), store={"dir": small_disk}).sdk() as sdk:
        kept = upload(sdk, 600 * KIB)
        check_full_disk(sdk, kept, lambda: upload(sdk, 3000 * KIB, seed=1))
        wait_until(lambda: not list(small_disk.glob("work/*")))
        sdk.files.delete(kept.id)
        assert upload(sdk, 900 * KIB, seed=1).bytes == 900 * KIB


def test_a_disk_with_no_hard_links_works(start, tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    backend = StandIn()
    with start(backend, store={"dir": tmp_path}).sdk() as sdk:
        assert sdk.files.content(upload(sdk, KIB).id).read() == random.Random(0).randbytes(KIB)
        first = sdk.responses.create(model="omni", input=with_picture(4))
        second = sdk.responses.create(model="omni", input="And?", previous_response_id=first.id)
        sdk.responses.delete(first.id)
        sdk.responses.create(model="omni", input="And?", previous_response_id=second.id)
    assert media.number_on(backend.seen[0].pictures[0]) == 4


def test_a_folder_that_cannot_be_made_is_named_and_chat_goes_on(start, tmp_path):
    (tmp_path / "file").touch()
    gateway = start(StandIn(), store={"dir": tmp_path / "file/store"})
    reply = gateway.form("/v1/files", ("file", ("a", b"a")))
    assert reply.status == 503
    assert "store.dir" in reply.json["error"]["message"]
    assert "store.dir" in gateway.send("/v1/responses", {"input": "Hi"}).notes
