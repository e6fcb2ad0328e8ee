"""A request that is refused or cancelled does not make its media fail afterwards."""

import json
import time

import pytest

from tests.support import media
from tests.support.faults import open_request
from tests.support.media import part, user

pytestmark = pytest.mark.launch("parsers")
both_ways = pytest.mark.parametrize("stream", [False, True])
# vLLM checks this only after it has preprocessed the media.
REFUSED = {"repetition_penalty": -1}


def report_of(reply):
    assert reply.status == 200, reply.data
    return json.loads(reply.json["choices"][0]["message"]["content"])["media"]


def test_vllm_itself_fails_on_an_image_whose_first_request_it_refused(vllm):
    message = user(part("image", media.image(322, 181), "image/jpeg"))
    assert vllm.chat(message, **REFUSED).status == 400
    assert vllm.chat(message).status == 500


@both_ways
@pytest.mark.parametrize("kind", ["image", "video", "audio"])
def test_media_of_a_refused_request_works_afterwards(gateway, kind, stream):
    make = {"image": media.image, "video": media.video, "audio": media.audio}[kind]
    message = user(part(kind, make(324 + stream) if kind == "image" else make(6 + stream)))
    assert gateway.chat(message, **REFUSED).status == 400
    reply = gateway.chat(message, stream=stream, vllm_xargs={"reply": "</think>Fine."})
    assert reply.status == 200
    assert b"error" not in reply.data


def test_a_follow_up_hits_the_cache_again(gateway):
    message = user(part("image", media.image(326, 181)))
    assert gateway.chat(message, **REFUSED).status == 400
    first, second = (report_of(gateway.chat(message, enable_thinking=False)) for _ in range(2))
    assert second[0]["hash"] == first[0]["hash"]
    assert second[0]["cached"]


def test_a_renewed_video_keeps_the_times_of_each_request(gateway):
    def times(**options):
        clip = user(media.sequence(4, (162, 90)))
        fields = {"media_io_kwargs": {"video": options}, "enable_thinking": False}
        assert gateway.chat(clip, **fields, **REFUSED).status == 400
        return report_of(gateway.chat(clip, **fields))[0]["tensors"]["frames_indices"]

    assert times(fps=1) == [0, 1000, 2000, 3000]
    assert times(fps=2) == [0, 500, 1000, 1500]


def test_media_of_a_client_that_left_works_afterwards(gateway):
    # Whether a client leaves during preprocessing is down to timing, so several moments are tried.
    for number, wait_s in enumerate((0.3, 0.6, 1.2)):
        message = user(
            *(part("image", media.image(1600, 1600 - number, number=n)) for n in range(3))
        )
        with open_request(gateway, messages=[message]):
            time.sleep(wait_s)
        assert gateway.chat(message, vllm_xargs={"reply": "ok"}).status == 200
