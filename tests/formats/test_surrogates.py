"""Half of an emoji, anywhere in a body, is replaced with a note. Nothing else is touched."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from gateway.core.errors import InvalidRequestError
from gateway.formats.chat.decode import decode_chat
from gateway.formats.fields import parse_object
from gateway.formats.repairs import NOTES
from tests.support import media

NOTE = NOTES["lone_surrogate"]
HIGH, LOW = "\ud83d", "\ude00"
CUT, REPLACED = f"a{HIGH} b", "a\ufffd b"
PIECES = [HIGH, LOW, "\udbff", "\udc00", "\\", "ud83d", "ude00", '"', "\ud7ff", "é", "\ufffd"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def escaped(value):
    return json.dumps(value).encode()


def in_capitals(value):
    return escaped(value).replace(b"\\udbff", b"\\uDBFF").replace(b"\\udc00", b"\\uDC00")


def raw(value):
    return json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")


def as_a_browser_reads(text):
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@given(TEXTS, st.sampled_from([escaped, in_capitals, raw]))
def test_only_lone_halves_are_replaced_in_keys_and_values(text, encode):
    repairs, expected = [], as_a_browser_reads(text)
    assert parse_object(encode({text: [text]}), repairs) == {expected: [expected]}
    assert bool(repairs) == (expected.count("\ufffd") > text.count("\ufffd"))


def past_call(arguments):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    return decode_chat(escaped({"messages": [{"role": "assistant", "tool_calls": [call]}]}), 2**20)


@given(TEXTS, st.sampled_from([escaped, in_capitals]))
def test_the_json_inside_past_arguments_is_repaired_too(text, encode):
    request, expected = past_call(encode({"a": [text]}).decode()), as_a_browser_reads(text)
    assert json.loads(request.messages[0].parts[-1].arguments) == {"a": [expected]}
    assert (NOTE in request.notes) == (expected.count("\ufffd") > text.count("\ufffd"))


def test_arguments_that_were_cut_in_an_escape_keep_it_as_text():
    arguments = past_call('{"a": "\\ud83d').messages[0].parts[-1].arguments
    assert json.loads(arguments) == {"raw_arguments": '{"a": "\\ud83d'}


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b'{"a": "\\ud83d", "b": ]}', "invalid character .byte 21"), (b'{"a": "\xed\xa0"}', "UTF-8")],
)
def test_a_body_with_another_fault_is_refused_for_that(body, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        parse_object(body, [])


def chat_with(*parts):
    return {
        "messages": [
            {"role": "system", "content": CUT},
            {"role": "user", "name": CUT, "content": [*parts, {"type": "text", "text": CUT}]},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "description": CUT}}],
    }


BODIES = {
    "chat": ("/v1/chat/completions", chat_with(), 4),
    "large": (
        "/v1/chat/completions",
        chat_with(media.part("image", media.image() + bytes(10**6))),
        4,
    ),
    "responses": ("/v1/responses", {"instructions": CUT, "input": CUT}, 2),
    "completions": ("/v1/completions", {"prompt": [CUT, CUT]}, 2),
}


@pytest.mark.parametrize("encode", [escaped, raw])
@pytest.mark.parametrize("name", BODIES)
def test_the_rest_of_the_text_reaches_the_backend(gateway, backend, name, encode):
    path, body, count = BODIES[name]
    assert gateway.send(path, encode(body | {"model": "omni"})).notes.count(NOTE) == 1
    assert json.dumps(backend.requests[-1], ensure_ascii=False).count(REPLACED) == count


@pytest.mark.parametrize(
    "field",
    [
        ("prompt", CUT.encode(errors="surrogatepass")),
        ("request", escaped({"messages": [{"role": "user", "content": CUT}]})),
        ("request", raw({"messages": [{"role": "user", "content": CUT}]})),
    ],
)
def test_a_forms_text_is_repaired(gateway, backend, field):
    assert gateway.form("/v1/chat/completions", ("model", "omni"), field).notes == NOTE
    assert REPLACED in str(backend.requests[-1]["messages"])


def test_an_attachments_name_is_repaired(gateway, backend):
    body, kind = encode_multipart_formdata([("model", "omni"), ("file", ("NAME.txt", b"Hi"))])
    body = body.replace(b"NAME", CUT.encode(errors="surrogatepass"))
    assert gateway.upload("/v1/chat/completions", body, {"content-type": kind}).notes == NOTE
    assert REPLACED in str(backend.requests[-1]["messages"])


def test_a_transcriptions_prompt_is_repaired(gateway, backend):
    fields = ("prompt", CUT.encode(errors="surrogatepass")), ("file", ("a.wav", media.audio()))
    assert NOTE in gateway.form("/v1/audio/transcriptions", ("model", "omni"), *fields).notes
    assert REPLACED in str(backend.requests[-1]["messages"])
