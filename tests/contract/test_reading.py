"""Real vLLM accepts every call of a reading in parts, by its own count of the tokens."""

import base64
import random

import pytest

from tests.support.long_texts import scan
from tests.support.media import file, user
from tests.support.serving import running_gateway

pytestmark = pytest.mark.launch("bare")


@pytest.fixture
def spark(vllm):
    entry = vllm.entry | {"limits": {"image": 1}}
    with running_gateway(backends=[entry], media={"cache": {"disk_bytes": 0}}) as gateway:
        yield gateway


def test_no_part_of_a_dense_text_is_refused(spark, script, caplog):
    script(reply="It is 12345678. " * 60, step=400)
    text = base64.encodebytes(random.Random(1).randbytes(60_000))
    reply = spark.chat(user(file(text)), enable_thinking=False)
    assert "was read in" in reply.notes
    assert "backend_refused" not in caplog.text
    assert reply.json["usage"]["prompt_tokens"] > len(text) / 2


def test_a_scan_is_read_through_one_image_slot(spark, script):
    script(reply="Some words.", step=100)
    reply = spark.chat(user(file(scan(2))), enable_thinking=False)
    assert "images of pages 1-2, so the model read each" in reply.notes
    assert reply.json["usage"]["prompt_tokens"] > 2 * 2147
