import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import InvalidRequestError, MediaError
from gateway.families.template import template_message
from gateway.formats.chat.decode import decode_chat
from gateway.media import data_urls
from gateway.media.sources import may_connect
from tests.support.media import part, user


def decode(**fields):
    return decode_chat(json.dumps({"messages": [user()], **fields}).encode(), 2**20)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        ({"messages": [{"content": "hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 4}]}, "messages[0].content"),
        ({"messages": [user({"type": "hologram"})]}, "messages[0].content[0]"),
        ({"messages": [user({"type": "image_url"})]}, "messages[0].content[0].image_url"),
        (
            {"messages": [user({"type": "file", "file": {"file_id": 7}})]},
            "messages[0].content[0].file.file_id",
        ),
        ({"stream": "yes"}, "stream"),
        ({"n": 0}, "n"),
        ({"n": 10**6}, "n"),
        ({"max_tokens": True}, "max_tokens"),
        ({"tools": [{"function": {}}]}, "tools[0].function.name"),
        ({"gateway": {"video": {"fps": -1}}}, "gateway.video.fps"),
        ({"gateway": {"video": {"max_frame": 1}}}, "gateway.video.max_frame"),
        ({"gateway": {"audio": {"start_s": 5, "end_s": 5}}}, "gateway.audio"),
        ({"media_io_kwargs": {"video": {"fps": "fast"}}}, "media_io_kwargs.video.fps"),
    ],
)
def test_a_bad_field_is_named(fields, param):
    with pytest.raises(InvalidRequestError) as caught:
        decode(**fields)
    assert caught.value.param == param
    assert param in caught.value.message


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b'"\xff"', b"[" * 10**5, b'{"a":' * 200 + b"1" + b"}" * 200]
)
def test_a_body_that_is_not_a_sane_json_object_is_refused(body):
    with pytest.raises(InvalidRequestError):
        decode_chat(body, 2**20)


KEYS = ["role", "content", "type", "image_url", "url", "file", "uuid", "video", "fps", "function"]
JSON = st.recursive(
    st.sampled_from([None, True, 0, -1, 2.5, 10**30, "", "user", "text", *KEYS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
FIELDS = ["messages", "tools", "tool_choice", "gateway", "media_io_kwargs", "n", "response_format"]


@given(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2), JSON)
def test_any_json_is_decoded_or_refused(fields, first_part):
    try:
        request = decode(**{"messages": [user(first_part)]} | fields)
    except InvalidRequestError:
        return
    assert request.messages


@pytest.mark.parametrize(
    "spelled",
    [
        {"type": "image_url", "image_url": "data:,x"},
        {"type": "input_image", "image_url": "data:,x"},
        {"image_url": {"url": "data:,x"}},
        {"type": "text", "uuid": "u", "image_url": {"url": "data:,x"}},
        {"type": "file", "file": {"file_data": "data:,x"}},
    ],
)
def test_no_spelling_of_a_media_part_slips_past(spelled):
    request = decode(messages=[user(spelled)])
    assert [found.source for found in request.media] == ["data:,x"]
    assert "data:" not in json.dumps(list(map(template_message, request.messages)))


def test_vllms_own_media_kwargs_are_read_as_options():
    request = decode(
        media_io_kwargs={
            "video": {"fps": 1, "num_frames": 8, "video_backend": "x"},
            "image": {"a": 1},
        },
        mm_processor_kwargs={"use_audio_in_video": False},
        gateway={"video": {"fps": 4}},
    )
    options = request.options.video
    assert options.fps == 4
    assert options.max_frames == 8
    assert options.soundtrack is False
    assert request.media_kwargs == {"media_io_kwargs": {"image": {"a": 1}}}
    assert "video_backend not applied" in request.notes[0]


def test_only_media_before_the_last_answer_is_old():
    picture = part("image", b"x")
    request = decode(messages=[user(picture), {"role": "assistant"}, user(picture), user(picture)])
    assert [found.old for found in request.media] == [True, False, False]


@given(
    st.binary(max_size=200),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]),
    st.booleans(),
)
def test_base64_may_be_wrapped_unpadded_or_url_safe(tmp_path_factory, data, encode, padded):
    path, text = tmp_path_factory.getbasetemp() / "decoded", encode(data).decode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data_urls, "_SLICE", 15)
        data_urls.store_data_url(
            "data:a/b;c=d;base64," + (text if padded else text.replace("=", "")), path
        )
    assert path.read_bytes() == data


@pytest.mark.parametrize("url", ["data:;base64,a*bc", "data:;base64,é", "data:;base64,A", "data:x"])
def test_a_bad_data_url_is_refused(tmp_path, url):
    with pytest.raises(MediaError):
        data_urls.store_data_url(url, tmp_path / "decoded")


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "192.168.0.1", "169.254.1.1", "100.64.0.1"),
        *("224.0.0.1", "::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "::a00:1"),
    ],
)
def test_only_public_addresses_may_be_fetched(address):
    assert not may_connect(address, [])
    assert may_connect("8.8.8.8", [])
    assert may_connect("2001:4860:4860::8888", [])
