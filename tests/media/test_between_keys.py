"""One key's media neither holds up another's nor shows to it."""

import asyncio
import threading

import pytest

from gateway.workers.pool import ProcessPool
from tests.support import media
from tests.support.documents import report
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

HEAVY, LIGHT, FRIEND = "h" * 32, "l" * 32, "f" * 32
KEYS = [
    {"name": "heavy", "key": HEAVY, "cache_group": "team"},
    {"name": "friend", "key": FRIEND, "cache_group": "team"},
    {"name": "light", "key": LIGHT},
]


def film(number):
    """A video that is no small job, and that no other number's cache entries serve."""
    padding = (16).to_bytes(4) + b"free" + number.to_bytes(8)
    return media.video(15, fps=2, size=(64, 36)) + padding


class HeldVideos:
    """Each video keeps its worker's slot until it is let go."""

    def __init__(self):
        self.numbers, self.turns = [], threading.Semaphore(0)

    async def hold(self, video):
        self.numbers.append(int.from_bytes(video.file.path.read_bytes()[-8:]))
        await asyncio.to_thread(self.turns.acquire, timeout=120)


@pytest.fixture
def held(monkeypatch, jobs):
    videos, run = HeldVideos(), ProcessPool.run

    async def holding(self, message, limits):
        _, job, args = message
        if job.__name__ == "analyse_video":
            await videos.hold(args[1])
        return await run(self, message, limits)

    monkeypatch.setattr(ProcessPool, "run", holding)
    yield videos
    videos.turns.release(99)


def send_in_order(client, threads, jobs, numbers):
    """Return the replies to come, once each video has asked for a worker."""
    replies = []
    for count, number in enumerate(numbers, jobs.count("analyse_video") + 1):
        replies.append(threads.submit(client.plan, user(part("video", film(number)))))
        wait_until(lambda count=count: jobs.count("analyse_video") == count)
    return replies


@pytest.mark.parametrize("keys", [KEYS, []])
def test_a_photo_waits_for_no_video(start, threads, jobs, held, keys):
    gateway = start(StandIn(), keys=keys, media={"workers": 1, "max_queue": 2}).with_key(HEAVY)
    *_, refused = send_in_order(gateway, threads, jobs, range(4))
    assert refused.result().status == 503
    assert gateway.chat(user(part("image", media.image()))).status == 200
    assert held.numbers == [0]


def test_a_light_keys_video_enters_a_full_queue_and_goes_next(start, threads, jobs, held):
    gateway = start(StandIn(), keys=KEYS, media={"workers": 1, "max_queue": 2})
    heavy = send_in_order(gateway.with_key(HEAVY), threads, jobs, range(3))
    light = send_in_order(gateway.with_key(LIGHT), threads, jobs, [9])
    held.turns.release(3)
    assert [reply.result().status for reply in heavy + light] == [200, 200, 503, 200]
    assert held.numbers == [0, 9, 1]


def test_keys_take_turns_at_having_uploads_prepared(start, held):
    gateway = start(StandIn(), keys=KEYS)
    for key, number in [(HEAVY, 0), (HEAVY, 1), (HEAVY, 2), (LIGHT, 9)]:
        assert gateway.with_key(key).form("/v1/files", ("file", ("a", film(number)))).status == 200
    held.turns.release(4)
    wait_until(lambda: len(held.numbers) == 4)
    assert held.numbers == [0, 9, 1, 2]


def test_a_key_does_not_join_another_keys_job_on_the_same_file(start, threads, jobs, held):
    gateway = start(StandIn(), keys=KEYS, media={"workers": 2})
    for key in HEAVY, LIGHT:
        send_in_order(gateway.with_key(key), threads, jobs, [7])
    assert wait_until(lambda: held.numbers[1:]) == [7]


def test_only_a_keys_own_group_finds_its_media_in_the_cache(start, jobs):
    gateway = start(StandIn(), keys=KEYS)
    message = user(
        part("video", media.video(sound="tones")),
        part("image", media.image()),
        media.file(report(1)),
        media.file(b"Some text"),
    )

    def jobs_for(key):
        jobs.clear()
        assert gateway.with_key(key).chat(message).status == 200
        return sorted(name for name in jobs if name not in ("store_data_url", "decode_spooled"))

    first = jobs_for(HEAVY)
    assert "analyse_video" in first
    assert jobs_for(LIGHT) == first
    assert jobs_for(FRIEND) == []
