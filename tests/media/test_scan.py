"""A long video that is mostly still is examined in full, and the frames go to its events."""

import asyncio
import io
import threading
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import pairwise

import av
import numpy as np
import pytest
from PIL import Image

from gateway.media import videos
from gateway.workers.pool import ProcessPool
from tests.support import footage, media, scenes
from tests.support.footage import Camera, Event
from tests.support.media import part, user
from tests.support.searching import SEARCH, Searcher, examined, spans
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

SMALL = {"size": (320, 180), "fps": 6}
FEW = {"video": {"max_frames": 16}}  # a sparse scan of a minute then takes a sample every 3.75 s
BRIEF = [Event("parcel", 12.2, 13.4), Event("parcel", 42.2, 43.4, "green", (0.2, 0.8))]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    @cache
    def recording(minutes=1, events=tuple(BRIEF), seed=1, **camera):
        path = tmp_path_factory.mktemp("footage") / "camera.mp4"
        camera = Camera(**SMALL | camera)
        happened = footage.record(path, minutes=minutes, events=events, seed=seed, camera=camera)
        return path.read_bytes(), happened

    return recording


@pytest.fixture(scope="module")
def few(module_start):
    backend = StandIn()
    return module_start(backend, media=FEW), backend


def planned(gateway, data, **video):
    reply = gateway.plan(user(part("video", data)), gateway={"video": video})
    assert reply.status == 200, reply.data
    return reply.json["media"][0], " ".join(reply.json["notes"])


def missed(item, events):
    return [event for event in events if not event.shown_in(item["timestamps_s"])]


def shows(picture, colour):
    distance = np.abs(np.asarray(picture.convert("RGB"), int) - footage.COLOURS[colour]).max(axis=2)
    return (distance < 60).sum() > 100


def remux(data, container, rotation=0):
    out = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(out, "w", container) as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        if rotation:
            stream.set_display_rotation(rotation)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                file.mux(packet)
    return out.getvalue()


@pytest.mark.parametrize(
    "camera",
    [
        {"key_every_s": 1},
        {"key_every_s": 10, "constant_rate": True},
        {"key_every_s": 5, "b_frames": 3},
        {"clock": True},
    ],
    ids=str,
)
def test_every_brief_event_of_a_long_recording_is_sent(gateway, recording, camera):
    data, events = recording(10, 6, seed=len(str(camera)), **camera)
    reply = gateway.plan(user(part("video", data)), model="omni").json
    (item,) = reply["media"]
    assert not missed(item, events)
    assert len(item["timestamps_s"]) <= 128
    assert (item["scanned_frames"], item["scan_interval_s"]) == (1200, 0.5)
    assert max(after - before for before, after in pairwise(item["timestamps_s"])) < 180


def test_the_frames_at_an_events_time_show_it(few, recording):
    gateway, backend = few
    gateway.chat(user(part("video", recording()[0])))
    (seen,) = backend.seen
    for event in BRIEF:
        showing = [shows(picture, event.colour) for picture in seen.pictures]
        assert showing == [event.shown_in([time]) for time in seen.times]
        assert any(showing)


def test_the_last_frame_is_from_the_end_of_the_video(few, recording):
    assert planned(few[0], recording()[0])[0]["timestamps_s"][-1] == 59.5


def test_a_sparse_scan_misses_them_and_says_how_far_apart_its_samples_are(few, recording):
    item, notes = planned(few[0], recording()[0], scan="sparse")
    assert missed(item, BRIEF) == BRIEF
    assert "one every 3.75 s" in notes


def test_a_part_has_its_own_scan(few, recording):
    video = part("video", recording()[0]) | {"scan": "full"}
    reply = few[0].plan(user(video), gateway={"video": {"scan": "sparse"}})
    assert not missed(reply.json["media"][0], BRIEF)


def test_an_mp4_carries_a_full_scans_frames_with_their_times_in_the_prompt(start, recording):
    backend = StandIn(media_kwargs=False)
    gateway = start((backend, {"request_media_kwargs": False}), media=FEW)
    video = part("video", recording()[0]) | {"scan": "full"}
    (item,) = gateway.plan(user(video)).json["media"]
    assert "gives each frame's true time" in gateway.chat(user(video)).notes
    (seen,) = backend.seen
    assert seen.times == item["timestamps_s"] == list(range(len(seen.pictures)))
    assert item["caption"] in str(backend.requests[-1]["messages"])
    for event in BRIEF:
        at = next(at for at, picture in enumerate(seen.pictures) if shows(picture, event.colour))
        assert event.shown_in([item["source_times_s"][at]])
        assert f"{at + 1} at {item['source_times_s'][at]:g}" in item["caption"]


def test_a_search_finds_the_events_on_a_backend_that_takes_only_an_mp4(start, recording):
    backend = Searcher(media_kwargs=False)
    backend.names = spans((0, 60))
    settings = FEW | {"search": {"max_calls": 4}}
    gateway = start((backend, {"request_media_kwargs": False}), media=settings)
    windows = examined(gateway.chat(user(part("video", recording()[0])), gateway=SEARCH))
    (overview,) = backend.made("spans")
    for event, (start_s, end_s) in zip(BRIEF, windows, strict=True):
        assert start_s <= event.start_s < end_s
        assert any(shows(picture, event.colour) for picture in overview.video.pictures)


def test_the_operator_sets_the_default(start, recording):
    gateway = start(StandIn(), media={"video": {"max_frames": 16, "scan": "sparse"}})
    assert planned(gateway, recording()[0])[0]["scan_interval_s"] == 3.75
    assert planned(gateway, recording()[0], scan="auto")[0]["scan_interval_s"] == 0.5


def test_the_scan_keeps_to_the_clip_and_the_asked_rate(few, recording):
    item, _ = planned(few[0], recording()[0], start_s=21.3, end_s=55, fps=1)
    assert missed(item, BRIEF) == BRIEF[:1]
    assert item["scanned_frames"] == 34
    assert 21.3 <= min(item["timestamps_s"]) <= max(item["timestamps_s"]) < 55


@pytest.mark.parametrize("frames", [4, 8])
def test_a_tight_budget_goes_to_the_frames_that_show_something(few, recording, frames):
    assert not missed(planned(few[0], recording()[0], max_frames=frames)[0], BRIEF)


def test_thirty_events_fit_in_sixty_four_frames(gateway, recording):
    # Three different stretches, since each takes a while to encode.
    kinds = [("visitor", 3, (0.3, 0.7)), ("parcel", 2, (0.6, 0.7)), ("parcel", 2, (0.2, 0.8))]
    events = tuple(
        Event(kind, start_s, start_s + length_s, "red", place)
        for start_s, (kind, length_s, place) in zip(range(23, 620, 20), kinds * 10, strict=True)
    )
    video = part("video", recording(11, events)[0]) | {"max_frames": 64}
    assert not missed(gateway.plan(user(video), model="omni").json["media"][0], events)


def waving(time):
    """A room in which a patch never keeps still, and a small thing comes briefly."""
    pixels = scenes.room().copy()
    pixels[20:120, 30:130] = (
        np.random.default_rng(round(time * 2))
        .integers(0, 255, (10, 10, 1))
        .repeat(10, 0)
        .repeat(10, 1)
    )
    if 61 <= time < 62:
        pixels[250:276, 420:436] = (200, 40, 40)
    return pixels


def test_a_part_that_always_moves_hides_no_event(few):
    item, _ = planned(few[0], scenes.encode(waving, 100), max_frames=8)
    assert {61, 61.5} & set(item["timestamps_s"])


def test_a_briefly_changed_digit_on_a_screen_is_an_event(few):
    clip = scenes.encode(lambda t: scenes.table(scenes.LIGHT, 47 if 17 <= t < 18 else 41), 40)
    assert 17 in planned(few[0], clip)[0]["timestamps_s"]


def test_a_screen_recording_that_mostly_holds_one_frame_is_not_busy(few):
    out, page = io.BytesIO(), scenes.room()[::4, ::4].astype(np.uint8)
    times_ms = [start + 100 * step for start in range(0, 60_000, 15_000) for step in range(20)]
    with av.open(out, "w", "mp4") as file:
        stream = file.add_stream("libx264", 10, width=128, height=72, time_base=Fraction(1, 1000))
        for number, time_ms in enumerate(times_ms):
            frame = av.VideoFrame.from_ndarray(np.roll(page, 3 * number, 0), "rgb24")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    assert planned(few[0], out.getvalue())[0]["scan_interval_s"] == 0.5


@cache
def pan():
    return scenes.encode(lambda time: np.roll(scenes.room()[::2, ::2], round(30 * time), 1), 30)


def test_busy_footage_gets_the_sparse_scan_and_a_note(few, jobs):
    item, notes = planned(few[0], pan())
    assert "scan_segment" not in jobs
    assert "too busy for a dense scan" in notes
    assert item == planned(few[0], pan(), scan="sparse")[0]


def test_a_full_scan_examines_busy_footage_too(few):
    item, _ = planned(few[0], pan(), scan="full")
    assert item["scan_interval_s"] == 0.5
    assert len(item["timestamps_s"]) in (15, 16)  # the last group may be one frame


@pytest.mark.parametrize("container", ["matroska", "mpegts", "flv"])
def test_other_containers_are_scanned_alike(few, recording, container):
    assert not missed(planned(few[0], remux(recording()[0], container))[0], BRIEF)


def test_joined_recordings_are_scanned_on_one_clock(few, recording):
    data = recording()[0] + recording(size=(480, 270))[0]
    later = [Event("parcel", event.start_s + 60, event.end_s + 60) for event in BRIEF]
    assert not missed(planned(few[0], data)[0], BRIEF + later)


def test_a_clock_is_ignored_in_a_rotated_recording(few, recording):
    with av.open(io.BytesIO(recording(clock=True)[0])) as upright:
        sideways = (frame.to_image().rotate(-90, expand=True) for frame in upright.decode())
        data = footage.encode(sideways, Camera(size=(180, 320), fps=6, noise=0))
    item, notes = planned(few[0], remux(data, "mp4", rotation=90))
    assert not missed(item, BRIEF)
    assert "keeping most where it changes most" not in notes


def test_an_animation_is_scanned(few):
    frames = [Image.new("RGB", (96, 54), "red" if at == 1 else "grey") for at in range(3)]
    out = io.BytesIO()
    durations = [13_000, 1000, 46_000]
    frames[0].save(out, "WEBP", save_all=True, append_images=frames[1:], duration=durations)
    assert 13 in planned(few[0], out.getvalue())[0]["timestamps_s"]


@pytest.mark.usefixtures("short_segments")
def test_a_damaged_stretch_gets_a_note_and_the_rest_is_scanned(few, recording):
    data = bytearray(recording()[0])
    with av.open(io.BytesIO(data)) as file:
        for packet in file.demux():
            if packet.size and 20 <= packet.pts * packet.time_base < 30:
                data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    item, notes = planned(few[0], bytes(data))
    assert not missed(item, BRIEF)
    assert "20 of the scanned frames are damaged or missing" in notes
    assert notes.count("damaged") == 1


@pytest.mark.parametrize(
    ("pixels", "interval_s", "note"),
    [
        (50_000_000, 2, "the dense scan took a sample only every 2 s"),
        (1_000_000, 3.75, "a dense scan would pass this gateway's limit"),
    ],
)
def test_past_the_limit_on_work_the_scan_is_sparser(start, recording, pixels, interval_s, note):
    gateway = start(StandIn(), media={"video": {"max_frames": 16, "max_scan_pixels": pixels}})
    item, notes = planned(gateway, recording()[0], scan="full")
    assert item["scan_interval_s"] == interval_s
    assert note in notes
    assert "media.video.max_scan_pixels" in notes


def test_a_video_past_the_limit_on_length_is_refused_unscanned(start, recording, jobs):
    gateway = start(StandIn(), media=FEW | {"max_duration_s": 50})
    assert "media.max_duration_s" in gateway.chat(user(part("video", recording()[0]))).data.decode()
    assert jobs[-2:] == ["index_video", "plan_scan"]


def test_an_upload_is_scanned_at_once_and_no_question_scans_it_again(start, recording, jobs):
    gateway = start(StandIn(), media=FEW)
    with gateway.sdk() as sdk:
        made = sdk.files.create(file=("door.mp4", recording(seed=2)[0]), purpose="vision")
    wait_until(lambda: "store_scan" in jobs)
    video = {"type": "file", "file": {"file_id": made.id}}
    for question, options in (("Who came?", {}), ("And at 0:30?", {}), ("Why?", {"max_frames": 8})):
        reply = gateway.with_key("any").chat(user(video | options, text=question))
        assert reply.status == 200
    assert (jobs.count("index_video"), jobs.count("scan_segment")) == (1, 1)


@pytest.fixture
def short_segments(monkeypatch):
    """Cut each scan in five. The planning job runs in a worker, so its result is cut here."""
    dense = videos.VideoAnalyser._dense

    def in_five(self, video, sampling, plan, *rest):
        bounds = [0, 24, 25, 50, 88, plan.segments[-1][1]]
        return dense(self, video, sampling, replace(plan, segments=tuple(pairwise(bounds))), *rest)

    monkeypatch.setattr(videos.VideoAnalyser, "_dense", in_five)


def test_segments_give_what_one_pass_gives(few, start, recording, request):
    whole = planned(few[0], recording()[0])
    request.getfixturevalue("short_segments")
    gateway = start(StandIn(), media=FEW | {"workers": 3, "cache": {"disk_bytes": 0}})
    assert planned(gateway, recording()[0]) == whole


@pytest.fixture
def held_scans(monkeypatch):
    """Segments keep their worker until `release` is set. Each is listed when it has one."""
    held, release, run = [], threading.Event(), ProcessPool.run

    async def holding(self, message, limits):
        if message[1].__name__ == "scan_segment":
            held.append(message)
            await asyncio.to_thread(release.wait, 120)
        return await run(self, message, limits)

    monkeypatch.setattr(ProcessPool, "run", holding)
    yield held, release
    release.set()


def test_scans_leave_the_only_worker_to_other_media(start, recording, threads, held_scans):
    held, release = held_scans
    gateway = start(StandIn(), media=FEW | {"workers": 1})
    scans = [threads.submit(planned, gateway, recording(seed=seed)[0]) for seed in (3, 4)]
    wait_until(lambda: gateway.metric("queue_depth", queue="scan") == 1, 90)
    assert gateway.chat(user(part("video", media.video(2.3)))).status == 200
    assert len(held) == 1
    release.set()
    assert [missed(scan.result()[0], BRIEF) for scan in scans] == [[], []]


def test_an_upload_does_not_wait_for_the_scan_of_the_one_before(start, recording, held_scans, jobs):
    with start(StandIn(), media=FEW).sdk() as sdk:
        for seed in (5, 6):
            sdk.files.create(file=("door.mp4", recording(seed=seed)[0]), purpose="vision")
    wait_until(lambda: jobs.count("scan_segment") == 2, 90)
    assert "store_scan" not in jobs
