"""Searching a long video, through a running gateway."""

import pytest

from tests.support.media import part, user
from tests.support.searching import SEARCH, Searcher, examined, long_video, spans

SMALL = {"max_model_len": 16384, "limits": {"video": 1, "audio": 1, "image": 1}}
NO_DISK = {"cache": {"disk_bytes": 0}}


@pytest.fixture(scope="module")
def _spark(module_start):
    backend = Searcher(**SMALL)
    return module_start(backend, media=NO_DISK), backend


@pytest.fixture
def spark(_spark):
    _spark[1].reset()
    return _spark


def asked(text="When does the parcel arrive?"):
    return user(part("video", long_video()), text=text)


def test_a_search_shows_an_overview_then_the_named_spans_then_answers(spark):
    gateway, backend = spark
    backend.names = spans((100, 200), (400, 410))
    reply = gateway.chat(asked(), gateway=SEARCH)
    assert [call.step for call in backend.calls] == ["spans", *["window"] * 3, "answer"]
    assert examined(reply) == [(98, 150), (150, 202), (398, 412)]
