"""Chat with attachments, as curl sends it."""

import json

import pytest

from tests.support import media
from tests.support.commands import run
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

CHAT = "/v1/chat/completions"
MODEL, PROMPT, PHOTO = ("model", "omni"), ("prompt", "What?"), ("file", ("a.jpg", media.image()))


def curl(gateway, *fields, cwd=None):
    flags = [word for field in fields for word in ("-F", field)]
    done = run(
        "curl", "-sS", "--noproxy", "*", "--fail-with-body", *flags, gateway.url + CHAT, cwd=cwd
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_curl_attaches_several_files_in_order_and_needs_no_model(start, tmp_path):
    backend = StandIn()
    files = {"clip.mov": media.video(container="mov"), "é 写真.png": media.image(kind="PNG")}
    for name, data in (files | {"notes.txt": b"Bring a hat."}).items():
        (tmp_path / name).write_bytes(data)
    fields = *(f"file=@{name}" for name in (*files, "notes.txt")), "prompt=What happens?"
    reply = json.loads(curl(start(backend), *fields, cwd=tmp_path))
    assert reply["choices"][0]["message"]["content"] == "Hello."
    assert [item.kind for item in backend.seen] == ["video", "image"]
    assert backend.seen[1].data == files["é 写真.png"]
    *_, notes, question = backend.requests[-1]["messages"][0]["content"]
    assert '"notes.txt"]\nBring a hat.' in notes["text"]
    assert question["text"] == "What happens?"


def test_curl_streams_and_reads_its_request_from_a_file(gateway, backend, tmp_path):
    earlier = [{"role": "system", "content": "Be brief."}]
    (tmp_path / "r.json").write_text(json.dumps({"messages": earlier, "top_k": 7}), "utf-8-sig")
    output = curl(gateway, "model=omni", "prompt=Hi", "stream=true", f"request=@{tmp_path}/r.json")
    assert output.endswith("data: [DONE]\n\n")
    assert backend.requests[-1]["top_k"] == 7
    assert [m["role"] for m in backend.requests[-1]["messages"]] == ["system", "user"]


@pytest.mark.parametrize("padding", [0, 400_000])
def test_with_no_prompt_files_join_the_last_user_message(gateway, backend, padding):
    inline = media.part("image", media.image(number=5) + bytes(padding))
    request = json.dumps({"messages": [media.user(inline, text="Same?")]})
    assert gateway.form(CHAT, MODEL, ("request", request), PHOTO).status == 200
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [0, 5]
    assert len(backend.requests[-1]["messages"]) == 1


def test_a_file_may_be_an_id_or_a_url_and_a_form_can_be_planned(gateway, backend):
    uploaded = gateway.form("/v1/files", ("file", ("b.jpg", media.image(number=1)))).json["id"]
    url = f"data:image/jpeg;base64,{media.b64(media.image(number=2))}"
    fields = MODEL, ("file", uploaded), PHOTO, ("file", url), PROMPT
    assert gateway.form(CHAT, *fields).status == 200
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [1, 0, 2]
    assert len(gateway.form("/v1/gateway/plan", *fields).json["media"]) == 3


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ([("file", "clip.mov"), PROMPT], "file", "put @ before"),
        ([("promt", "Hi")], "promt", "not a form field"),
        ([PROMPT, ("stream", "maybe")], "stream", "true or false"),
        ([PROMPT, PROMPT], "prompt", "2 times"),
        ([PROMPT, ("request", "{")], "request", "not valid JSON"),
        ([PROMPT, ("request", "[]")], "request", "JSON object"),
        ([PROMPT, ("request", '{"model": "strict"}')], "model", "differs"),
        ([PROMPT, ("request", '{"messages": 1}')], "messages", "an array"),
        ([("prompt", b"\xff\xd8")], "prompt", "not UTF-8"),
        ([], "prompt", "empty"),
        ([("file", ("a.mp4", b"")), PROMPT], "messages[0].content[0]", "file is empty"),
    ],
)
def test_a_bad_form_is_explained(gateway, fields, param, words):
    reply = gateway.form(CHAT, MODEL, *fields)
    assert reply.status == 400
    assert reply.json["error"]["param"] == param
    assert words in reply.json["error"]["message"]


PART = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


@pytest.mark.parametrize(
    ("boundary", "body"),
    [
        ("", PART + b"a\r\n--x--\r\n"),
        ("; boundary=x", PART + media.image()),
        ("; boundary=x", b"nonsense"),
        ("; boundary=x", b"--x\r\nContent-Type: a/b\r\n\r\na\r\n--x--\r\n"),
        ("; boundary=x", b"--x\r\nA: " + bytes(10**5).replace(b"\0", b"a")),
        ("; boundary=x", (PART + b"a\r\n") * 2000 + b"--x--\r\n"),
        ("; boundary=" + "x" * 1000, PART),
    ],
    ids=[
        "no boundary",
        "cut off",
        "no parts",
        "no name",
        "long header",
        "many parts",
        "long boundary",
    ],
)
def test_a_broken_form_is_a_400(gateway, boundary, body):
    reply = gateway.upload(CHAT, body, {"content-type": f"multipart/form-data{boundary}"})
    assert reply.status == 400
    assert "form cannot be read" in reply.json["error"]["message"]


def test_a_form_has_its_own_size_limit_and_leaves_no_file(start, tmp_path):
    limits = {"max_body_bytes": 1000, "max_upload_bytes": 3_000_000, "max_text_bytes": 2000}
    backend = StandIn()
    gateway = start(backend, server=limits | {"spool_dir": tmp_path})
    sound = media.wav(media.tones(80, 16000))
    assert gateway.form(CHAT, ("file", ("a.wav", sound))).status == 200
    assert backend.seen[0].data == sound
    for field, key in (
        (("file", ("a", bytes(3_000_001))), "upload"),
        (("prompt", "a" * 2001), "text"),
    ):
        reply = gateway.form(CHAT, field)
        assert reply.status == 413
        assert f"max_{key}_bytes" in reply.json["error"]["message"]
    wait_until(lambda: not list(tmp_path.iterdir()))
