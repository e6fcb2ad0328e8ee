"""Which changes of a dense scan are events, and which frames show them."""

import numpy as np

from gateway.media.video.change import Change
from gateway.media.video.events import (
    CHANGED_SAMPLE,
    Event,
    find_events,
    key_frames,
    with_few_doubtful,
)
from gateway.media.video.screen import TILES

TIMES_MS = np.arange(400) * 500


def tiles(*places):
    found = np.zeros((TILES, TILES), bool)
    for place in places:
        found[place] = True
    return found


def events_of(places):
    """Return the events of a scan, from the places that changed in each sample."""
    rows = [record(sample, each, each) for sample, each in sorted(places.items())]
    return find_events(np.array(rows, CHANGED_SAMPLE), TIMES_MS, 10)


def record(sample, changed, clear=()):
    return sample, np.packbits(tiles(*changed)), np.packbits(tiles(*clear))


def frames_for(event, pictures):
    changes = [Change(at, picture) for at, picture in enumerate(pictures.values())]
    return key_frames([event], changes, list(pictures), list(pictures), 500)


def picture(light=0, patch=0):
    planes = np.full((3, TILES, TILES), 100 + light, np.uint8)
    planes[0, :4, :4] += patch
    return planes


def test_two_things_at_about_one_time_are_two_events():
    events = events_of({10: [(5, 5)], 12: [(5, 5)], 14: [(30, 30)], 16: [(30, 30)]})
    assert [event.sample for event in events] == [10, 14]


def test_something_that_crosses_the_picture_is_one_event():
    walk = {10 + step: [np.s_[20, 5 * step : 5 * step + 5]] for step in range(4)}
    assert len(events_of(walk)) == 1


def test_traffic_at_the_same_moment_is_no_part_of_an_event():
    road, parcel = np.s_[5, :], (30, 30)
    event = events_of({sample: [road] for sample in range(0, 240, 8)} | {80: [road, parcel]})[0]
    assert (event.tiles == tiles(parcel)).all()


def test_a_brief_thing_gets_only_the_frame_that_shows_it():
    event = Event(40, 20_000, 1, tiles(np.s_[:4, :4]))
    assert frames_for(event, {0: picture(), 20_000: picture(patch=90), 21_000: picture()}) == [1]


def test_a_return_to_an_earlier_slide_gets_a_frame_from_after_it():
    event = Event(60, 30_000, 1, tiles(np.s_[:4, :4]))
    slides = {0: picture(), 9000: picture(), 20_000: picture(patch=90), 29_000: picture(patch=90)}
    assert 4 in frames_for(event, slides | {30_000: picture()})


def test_a_swing_of_the_exposure_is_no_event():
    event = Event(40, 20_000, 1, tiles(np.s_[:, :]))
    assert frames_for(event, {0: picture(), 20_000: picture(light=12)}) == []


def test_changes_that_barely_pass_the_noise_get_a_bounded_share_of_decoding():
    one, two = [(5, 5)], [(5, 5), (5, 6)]
    rows = [record(0, one), record(1, one, one), record(2, two), record(3, one), record(4, one)]
    costs = np.array([50, 900, 60, 10, 40])
    kept = with_few_doubtful(np.array(rows, CHANGED_SAMPLE), costs, packets=110)
    assert kept["sample"].tolist() == [1, 2, 3, 4]
