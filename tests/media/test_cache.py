"""Nothing is decoded twice."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import media
from tests.support.documents import report
from tests.support.media import part, user
from tests.support.stand_in import StandIn

ANSWER = {"role": "assistant", "content": "A card."}


def everything():
    return user(
        part("video", media.video(sound="tones")),
        part("image", media.image(kind="AVIF")),
        media.file(report(2)),
        media.file(b"Some text"),
    )


def decoding(jobs):
    """Return the jobs that decode, leaving out those that only take bytes from the body."""
    return [name for name in jobs if name not in ("store_data_url", "decode_spooled")]


@pytest.mark.parametrize("off", ["memory_bytes", "disk_bytes"])
def test_a_follow_up_decodes_nothing_and_sends_the_same_bytes(start, jobs, tmp_path, off):
    backend = StandIn()
    gateway = start(backend, media={"cache": {"dir": tmp_path, off: 0}})
    gateway.chat(everything())
    assert {"probe", "analyse_video", "analyse_audio", "render_media"} <= set(jobs)
    first = backend.requests[-1]["messages"][0]
    jobs.clear()
    assert gateway.chat(everything(), ANSWER, user()).status == 200
    assert decoding(jobs) == []
    assert backend.requests[-1]["messages"][0] == first
    assert any(tmp_path.iterdir()) == (off == "memory_bytes")


def test_other_settings_or_content_are_not_served_from_it(send):
    clip = part("video", media.video(4))
    variants = ({}, {"fps": 1}, {"start_s": 2}, {"end_s": 2}, {})
    times = [send(clip, gateway={"video": options})[0][0].times for options in variants]
    assert [(each[0], len(each)) for each in times] == [(0, 8), (0, 4), (2, 4), (0, 4), (0, 8)]
    pictures = [send(part("image", media.image(kind="BMP", number=n)))[0][0] for n in (1, 2)]
    assert [media.number_on(seen.pictures[0]) for seen in pictures] == [1, 2]


def test_requests_that_arrive_together_decode_once(start, jobs, tmp_path):
    gateway = start(StandIn(), media={"cache": {"dir": tmp_path}})
    message = user(part("video", media.video(6)))
    with ThreadPoolExecutor(6) as clients:
        assert {reply.status for reply in clients.map(gateway.chat, [message] * 6)} == {200}
    assert decoding(jobs) == ["probe", "index_video", "analyse_video", "render_media"]


def test_it_outlives_the_process_and_damage_is_rebuilt(start, jobs, tmp_path):
    def ask(backend, **limits):
        jobs.clear()
        cache = {"dir": tmp_path, "memory_bytes": 0}
        return start(backend, media={"cache": cache, **limits}).chat(everything())

    backends = [StandIn() for _ in range(3)]
    ask(backends[0])
    made = sorted(decoding(jobs))
    ask(backends[1])
    assert decoding(jobs) == []
    for number, entry in enumerate(sorted(tmp_path.iterdir())):
        data = entry.read_bytes()
        damage = (b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1]), b"\xff" * len(data))
        entry.write_bytes(damage[number % len(damage)])
    ask(backends[2])
    assert sorted(decoding(jobs)) == made
    assert backends[2].requests[-1] == backends[0].requests[-1]
    assert ask(StandIn(), max_duration_s=1).status == 400


def test_a_folder_that_cannot_be_written_fails_no_request(start, tmp_path):
    (tmp_path / "a file").touch()
    gateway = start(StandIn(), media={"cache": {"dir": tmp_path / "a file" / "cache"}})
    assert gateway.chat(everything()).status == 200
