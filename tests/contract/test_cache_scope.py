"""vLLM takes each key's salt and media ids, and keeps the keys' caches apart by them."""

import json

import pytest

from tests.support import media
from tests.support.media import part, user
from tests.support.serving import running_gateway

pytestmark = pytest.mark.launch("parsers")


@pytest.fixture
def team(vllm):
    keys = [{"name": name, "key": name} for name in ("alice", "bob")]
    with running_gateway(backends=[vllm.entry], keys=keys) as gateway:
        yield gateway.with_key("alice"), gateway.with_key("bob")


def report(client, *messages):
    reply = client.chat(*messages, enable_thinking=False)
    assert reply.status == 200, reply.data
    return json.loads(reply.json["choices"][0]["message"]["content"])


def test_a_file_is_cached_for_its_own_key_and_for_no_other(team):
    alice, bob = team
    message = user(part("image", media.image(330, 181)), part("video", media.video(3)))
    reports = [report(client, message) for client in (alice, alice, bob)]
    cached = [{item["cached"] for item in each["media"]} for each in reports]
    assert cached == [{False}, {True}, {False}]


def test_one_keys_files_and_clips_each_have_their_own_id(team):
    clip = part("video", media.video(8))
    messages = [user(clip | {"video_url": clip["video_url"] | {"end_s": s}}) for s in (3, 5)]
    messages += [user(part("image", media.image(330, 181, number=n))) for n in (1, 2)]
    assert len({report(team[0], each)["media"][0]["hash"] for each in messages}) == 4
