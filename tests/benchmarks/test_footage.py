"""The generated recordings show their events when they say that they do."""

import av
import numpy as np
import pytest

from tests.support.footage import COLOURS, Camera, Event, record

SMALL = {"size": (256, 144), "fps": 5}


def times_showing(path, colour):
    with av.open(path) as file:
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]
    near = [np.abs(pixels - np.array(COLOURS[colour])).max(axis=2) < 50 for _, pixels in frames]
    return [time_s for time_s, _ in frames], [
        time_s for (time_s, _), found in zip(frames, near, strict=True) if found.sum() > 8
    ]


@pytest.mark.parametrize(
    "camera",
    [
        Camera(**SMALL, key_every_s=10, b_frames=3, clock=True),
        Camera(**SMALL, key_every_s=1, constant_rate=True),
    ],
)
def test_an_event_is_in_exactly_the_frames_of_its_time(tmp_path, camera):
    event = Event("parcel", 18.5, 20.5, "green")
    record(tmp_path / "door.mp4", minutes=0.5, events=[event], camera=camera)
    times_s, showing_s = times_showing(tmp_path / "door.mp4", "green")
    assert times_s == pytest.approx(np.arange(150) / 5)
    assert showing_s == [time_s for time_s in times_s if event.shown_in([time_s])]


def test_a_scattered_visitor_is_where_the_result_says(tmp_path):
    (event,) = record(tmp_path / "door.mp4", minutes=0.5, events=1, camera=Camera(**SMALL))
    times_s, showing_s = times_showing(tmp_path / "door.mp4", event.colour)
    assert showing_s == [time_s for time_s in times_s if event.shown_in([time_s])]
    assert len(showing_s) == 15
