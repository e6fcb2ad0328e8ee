"""Real vLLM accepts every call of a search, on a 16k context with one video slot too."""

import pytest

from tests.support.media import part, user
from tests.support.searching import SEARCH, examined, long_video, spans
from tests.support.serving import running_gateway
from tests.support.speech import filmed_talk

pytestmark = pytest.mark.launch("bare", "parsers")


def covered(reply):
    windows = examined(reply)
    assert "in a window, the video was thinned" not in reply.notes
    return windows[0][0], windows[-1][1], sum(end - start for start, end in windows)


def test_the_schema_is_accepted_and_every_window_fits(gateway, script):
    script(reply=spans((100, 200)), step=100)
    reply = gateway.chat(user(part("video", long_video())), gateway=SEARCH, enable_thinking=False)
    assert covered(reply) == (98, 202, pytest.approx(104))


@pytest.mark.newest
def test_a_window_that_fills_a_16k_context_fits_with_its_sound(vllm, script):
    script(reply=spans((2, 168)), step=100)
    entry = vllm.entry | {"max_model_len": 16384}
    with running_gateway(backends=[entry], media={"cache": {"disk_bytes": 0}}) as gateway:
        options = {"video": {"search": True}, "overflow": "reject"}
        message = user(part("video", filmed_talk(85)))
        reply = gateway.chat(message, gateway=options, enable_thinking=False)
    assert covered(reply) == (0, 170, pytest.approx(170))
    assert "the answer had a timed transcript" in reply.notes
