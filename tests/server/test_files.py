"""The Files API, through the OpenAI SDK."""

import asyncio

import openai
import pytest
from openai.types import FileDeleted, FileObject

from tests.support import documents, media
from tests.support.faults import fails
from tests.support.media import user
from tests.support.schemas import check
from tests.support.serving import wait_until
from tests.support.speech import talk
from tests.support.stand_in import StandIn


def upload(sdk, data=b"Some words.", name="a.txt", purpose="user_data", **options):
    return sdk.files.create(file=(name, data), purpose=purpose, **options)


def by_id(file):
    return {"type": "file", "file": {"file_id": file.id}}


def test_a_file_comes_back_as_it_went_until_it_is_deleted(gateway, sdk, key):
    data, auth = media.image(), {"authorization": f"Bearer {key}"}
    made = upload(sdk, data, 'é "写真".jpg', "vision")
    assert made.bytes == len(data)
    assert made.filename == 'é "写真".jpg'
    assert made.purpose == "vision"
    assert sdk.files.wait_for_processing(made.id) == made
    assert sdk.files.content(made.id).read() == data
    path = f"/v1/files/{made.id}"
    check(gateway.send(path, headers=auth).json, "File", FileObject)
    assert gateway.send(f"{path}/content", headers=auth | {"range": "bytes=2-5"}).data == data[2:6]
    check(gateway.send(path, headers=auth, method="DELETE").json, "Deleted", FileDeleted)
    for use in (sdk.files.retrieve, sdk.files.content, sdk.files.delete):
        with pytest.raises(openai.NotFoundError, match="no file"):
            use(made.id)


def test_preparation_starts_at_upload_and_questions_decode_nothing(sdk, backend, jobs):
    made = upload(sdk, media.video(4.3, size=(176, 90)), "clip.mp4")
    wait_until(lambda: "analyse_video" in jobs)
    for question in ("What?", "Why?"):
        sdk.chat.completions.create(model="omni", messages=[user(by_id(made), text=question)])
        assert [item.kind for item in backend.seen] == ["video"]
    assert jobs == ["probe", "index_video", "analyse_video", "render_media"]


def test_a_text_file_keeps_its_name_in_the_prompt(sdk, backend):
    sdk.chat.completions.create(model="omni", messages=[user(by_id(upload(sdk, name="plan.md")))])
    assert '"plan.md"]\nSome words.' in backend.requests[-1]["messages"][0]["content"][0]["text"]


def test_listing_pages_in_either_order_and_survives_deleting_as_it_goes(sdk):
    made = [upload(sdk, purpose=purpose).id for purpose in ("vision", "batch") * 3 + ("vision",)]
    assert [file.id for file in sdk.files.list(limit=2)] == made[::-1]
    assert [file.id for file in sdk.files.list(limit=3, order="asc", purpose="vision")] == made[::2]
    assert [sdk.files.list(limit=limit).has_more for limit in (6, 7)] == [True, False]
    assert [sdk.files.delete(file.id).id for file in sdk.files.list(limit=2)] == made[::-1]
    assert sdk.files.list().data == []


def test_another_key_cannot_see_use_or_delete_a_file(gateway, sdk):
    made = upload(sdk, media.image(), "a.jpg")
    with gateway.sdk("another key") as other:
        assert other.files.list().data == []
        for use in (other.files.retrieve, other.files.content, other.files.delete):
            with pytest.raises(openai.NotFoundError):
                use(made.id)
    reply = gateway.chat(user(by_id(made)), model="omni")
    assert reply.error == (404, "file_not_found", "messages[0].content[0]")
    assert sdk.files.retrieve(made.id) == made


def test_a_request_that_is_running_outlives_its_files_deletion(start):
    failing, sound = StandIn(), StandIn()
    gateway = start(
        failing, (sound, {"priority": 1}), media={"cache": {"memory_bytes": 0, "disk_bytes": 0}}
    )
    with gateway.sdk() as sdk:
        made = upload(sdk, media.image(number=6), "a.jpg")

        async def delete_then_fail(request):
            await asyncio.to_thread(sdk.files.delete, made.id)
            return await fails(500)(request)

        failing.answer = delete_then_fail
        sdk.chat.completions.create(model="omni", messages=[user(by_id(made))])
    assert media.number_on(sound.seen[0].pictures[0]) == 6


def test_a_file_expires(sdk):
    made = upload(sdk, expires_after={"anchor": "created_at", "seconds": 3})
    assert made.expires_at == made.created_at + 3
    assert sdk.files.list().data == [made]
    wait_until(lambda: not sdk.files.list().data)
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(made.id)


def test_what_no_model_could_read_is_kept_and_says_so(sdk):
    made = upload(sdk, bytes(range(256)), "a.bin")
    assert made.status == "error"
    assert "known format" in made.status_details
    assert sdk.files.content(made.id).read() == bytes(range(256))


@pytest.mark.parametrize(
    ("data", "name", "purpose", "kind"),
    [
        (media.image(), "a.mp4", "vision", "image"),
        (talk(1), "a.mp4", "user_data", "audio"),
        (media.video(), "a", "user_data", "video"),
        (documents.pdf("One"), "a.txt", "user_data", "document"),
        (b"Some words.", "a.md", "user_data", "text"),
        (bytes(range(256)), "a.bin", "user_data", None),
        (b"{}", "a.jsonl", "batch", None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_header_gives_the_kind_that_the_content_shows(sdk, data, name, purpose, kind):
    reply = sdk.files.with_raw_response.create(file=(name, data), purpose=purpose)
    assert reply.headers.get("x-gateway-media-kind") == kind


def test_describing_a_file_counts_against_no_limit(start):
    keys = [{"name": "a", "key": "a-long-enough-key", "requests_per_minute": 1}]
    gateway = start(StandIn(), keys=keys).with_key("a-long-enough-key")
    path = "/v1/files/" + gateway.form("/v1/files", FILE).json["id"]
    assert [gateway.send(path).status for _ in range(3)] == [200] * 3
    gone = gateway.send("/v1/files/file-gone")
    assert gone.status == 404
    assert gone.headers["x-ratelimit-remaining-requests"] == "0"
    assert gateway.send(f"{path}/content").status == 429
    assert gateway.send(path, method="DELETE").status == 429


def test_a_browser_never_runs_a_download_and_a_name_stays_in_its_header(gateway):
    name = "../x\u2028;'.html"
    made = gateway.form("/v1/files", ("file", (name, b"<script>1</script>", "text/html"))).json
    headers = gateway.send(f"/v1/files/{made['id']}/content").headers
    assert made["filename"] == name
    assert headers["content-type"] == "application/octet-stream"
    assert (
        headers["content-disposition"] == "attachment; filename*=UTF-8''..%2Fx%E2%80%A8%3B%27.html"
    )


@pytest.mark.parametrize("name", ["..", "../responses", "%00", "file-" + "0" * 34, "x" * 5000])
def test_an_id_is_never_a_path(gateway, name):
    assert gateway.send(f"/v1/files/{name.replace('/', '%2F')}").status == 404
    assert (
        gateway.chat(user({"type": "file", "file": {"file_id": name}}), model="omni").status == 404
    )


FILE = ("file", ("a.txt", b"a"))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ([("purpose", "vision")], "file"),
        ([FILE, FILE], "file"),
        ([FILE, ("purpose", "fun")], "purpose"),
        ([FILE, ("expiry", "5")], "expiry"),
        ([FILE, ("expires_after[anchor]", "now")], "expires_after[anchor]"),
        *(
            ([FILE, ("expires_after[seconds]", s)], "expires_after[seconds]")
            for s in ("0", "²", "9" * 9)
        ),
    ],
)
def test_a_bad_upload_is_named_and_stores_nothing(gateway, sdk, key, fields, param):
    reply = gateway.form("/v1/files", *fields, headers={"authorization": f"Bearer {key}"})
    assert reply.error == (400, "invalid_request", param)
    assert sdk.files.list().data == []


@pytest.mark.parametrize("query", ["limit=0", "limit=10001", "limit=x", "order=up"])
def test_a_bad_page_is_named(gateway, query):
    assert gateway.send(f"/v1/files?{query}").error == (400, "invalid_request", query.split("=")[0])
