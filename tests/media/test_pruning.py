"""Still frames are dropped, and nothing that happens is missed."""

from itertools import pairwise

import numpy as np
import pytest

from tests.support import media, scenes
from tests.support.media import part, user
from tests.support.scenes import briefly, camera, screen
from tests.support.stand_in import StandIn

RED = briefly(11, 12, (200, 40, 40))


def drift(time):
    return 1 + 0.1 * np.sin(time / 4)


def missed(times, events):
    return [start for start, end in events if not any(start <= time < end for time in times)]


@pytest.mark.parametrize(
    "theme", [scenes.LIGHT, scenes.DARK, scenes.DIM], ids=["light", "dark", "dim"]
)
def test_one_small_digit_is_a_change_and_a_key_frame_is_not(send, theme):
    clip, _ = screen(theme, (41, 47, 43))
    (seen,), notes = send(part("video", clip))
    assert seen.times == [0, 0.5, 5, 5.5, 10, 10.5, 14, 14.5]
    assert "22 of the 30 frames scanned (one every 0.5 s) were still" in notes


CAMERAS = {
    "drifting exposure": {"light": drift, "visitor": RED},
    "a passing cloud": {"light": scenes.cloud, "visitor": RED},
    "drifting colour": {"light": lambda t: np.array([1 + t / 400, 1, 1 - t / 400]), "visitor": RED},
    "a change in colour alone": {"light": drift, "visitor": briefly(11, 12, (150, 108, 103))},
    "a faint visitor": {"light": drift, "visitor": briefly(11, 12, (104,) * 3)},
    "a speck": {"visitor": briefly(11, 12, (60,) * 3, (420, 250, 425, 255))},
    "night": {"brightness": 0.2, "noise": 5, "visitor": briefly(11, 12, (44,) * 3)},
    "heavy noise": {"noise": 12, "crf": 20, "visitor": briefly(11, 12, (80,) * 3)},
}


@pytest.mark.parametrize("name", CAMERAS)
def test_a_brief_visitor_is_a_change_and_light_and_noise_are_not(send, name):
    (seen,), _ = send(part("video", camera(16, **CAMERAS[name])))
    assert seen.times == [0, 0.5, 11, 11.5, 12, 12.5, 15, 15.5]


def test_a_light_that_is_switched_is_a_change(send):
    (seen,), _ = send(part("video", camera(8, light=lambda time: 1 if time < 4 else 0.9)))
    assert seen.times == [0, 0.5, 4, 4.5, 7, 7.5]


def test_a_change_too_slow_to_see_between_frames_adds_up(send):
    fading = camera(16, visitor=lambda time: ((420, 250, 450, 280), (120 - 2 * time,) * 3))
    (seen,), _ = send(part("video", fading))
    assert not missed(seen.times, [(2, 8), (8, 14)])


def test_a_slow_pan_over_a_faint_scene_is_not_noise(send):
    pan = scenes.encode(lambda time: np.roll(scenes.room(0.3), round(6 * time), axis=1), 6)
    (seen,), notes = send(part("video", pan))
    assert len(seen.times) == 12
    assert notes == ""


def test_pruning_can_be_turned_off_and_leaves_a_clients_own_frames(send):
    still = part("video", camera(5))
    assert len(send(still, gateway={"video": {"prune": False}})[0][0].times) == 10
    frames = part("video", "data:video/jpeg;base64," + ",".join([media.b64(media.image())] * 10))
    assert len(send(frames)[0][0].times) == 10
    assert send(frames, gateway={"video": {"prune": True}})[0][0].times == [0, 1, 8, 9]


def test_a_tight_budget_goes_to_change_and_still_covers_the_length(send):
    def visitor(time):
        if time < 10:
            return (40 + round(50 * time), 100, 140 + round(50 * time), 330), (20, 20, 90)
        return briefly(23, 24, (200, 40, 40))(time)

    (seen,), notes = send(
        part("video", camera(30, visitor=visitor)), gateway={"video": {"max_frames": 12}}
    )
    assert len(seen.times) == 12
    assert seen.times[0] == 0
    assert seen.times[-1] == 29.5
    assert not missed(seen.times, [(2, 10), (23, 24)])
    assert "keeping most where it changes most" in notes


def test_a_tight_budget_goes_to_an_event_before_a_change_of_light(send):
    clip = camera(30, light=lambda time: 1 + 0.12 * (time // 4 % 2), visitor=RED)
    (seen,), _ = send(part("video", clip), gateway={"video": {"max_frames": 8}})
    assert not missed(seen.times, [(11, 12)])


def test_a_busy_stretch_does_not_starve_a_quiet_one(send):
    def draw(time):
        pixels = np.roll(scenes.room(), round(40 * min(time, 15)), axis=1)
        pixels[20:30, 10 + round(10 * time) : 20 + round(10 * time)] = 255
        return pixels

    (seen,), _ = send(part("video", scenes.encode(draw, 45)), gateway={"video": {"max_frames": 30}})
    assert sum(time < 15 for time in seen.times) > 12
    assert max(after - before for before, after in pairwise(seen.times)) < 10


def test_a_server_that_prunes_gets_stills_to_discard(start):
    backend = StandIn()
    gateway = start((backend, {"video_pruning_rate": 0.5}))
    notes = gateway.chat(user(part("video", screen(scenes.LIGHT, (41, 47, 43))[0]))).notes
    times = backend.seen[0].times
    assert len(times) == 16
    assert {0, 5, 10} <= set(times)
    assert {after - before for before, after in zip(times[::2], times[1::2], strict=True)} == {0.5}
    assert "8 were left for the server's own pruning" in notes


@pytest.mark.parametrize(("scan", "interval_s", "found"), [(None, 2, False), (64, 0.5, True)])
def test_scanning_more_frames_finds_briefer_events(start, scan, interval_s, found):
    gateway = start(StandIn(), media={"video": {"max_frames": 8, "max_scan_frames": scan}})
    message = user(part("video", camera(16, visitor=RED)))
    (item,) = gateway.plan(message, gateway={"video": {"scan": "sparse"}}).json["media"]
    assert item["scan_interval_s"] == interval_s
    assert (11 in item["timestamps_s"]) == found
