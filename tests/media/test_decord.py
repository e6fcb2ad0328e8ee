"""The other decoder gives the same frames, or hands over and says so."""

from fractions import Fraction
from importlib.util import find_spec

import pytest

from tests.support import awkward, tracks
from tests.support.media import card, colour_error, number_on, part, user, video
from tests.support.stand_in import StandIn


@pytest.fixture(scope="module")
def decode(module_start):
    if find_spec("decord") is None:
        pytest.skip("the test extra installs decord only on Linux")
    backend = StandIn()
    gateway = module_start(backend, media={"video": {"decoder": "decord"}})

    def decode(data):
        notes = gateway.chat(user(part("video", data))).notes
        seen = backend.seen[0]
        assert max(map(colour_error, seen.pictures)) < 14
        return seen, notes

    return decode


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"options": (("g", "7"), ("bf", "3"))},
        {"rotation": 90, "size": (90, 160)},
        {"pixel_aspect": Fraction(2)},
        {"full_range": True, "container": "matroska", "start_s": 10},
    ],
    ids=str,
)
def test_decord_gives_the_right_frames(decode, encoding):
    seen, notes = decode(video(3, **encoding))
    assert [number_on(picture) / 10 for picture in seen.pictures] == seen.times
    assert notes == ""


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_decord_keeps_the_clock_of_sound_that_starts_first(decode, container):
    seen, _ = decode(tracks.late_picture(container, 2))
    shown_s = [2 + number_on(picture) / 10 for picture in seen.pictures]
    assert seen.times == pytest.approx(shown_s, abs=0.07)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: video(mirrored=True), "mirroring"),
        (lambda: video(container="mpegts"), "mpegts files"),
        (lambda: video(0.2, tagged=False, size=(1280, 720)), "no matrix"),
        (lambda: awkward.hdr_video(card(), "hlg"), "HDR"),
        (lambda: video(1) + video(1), "joined recordings"),
        (lambda: tracks.cropped_video("matroska"), "crop"),
        (lambda: tracks.muxed("mp4", video(0.1), video(1)), "several pictures"),
        (
            lambda: tracks.transparent_video(
                [card().convert("RGBA")], "webm", "libvpx", "yuva420p"
            ),
            "transparency",
        ),
        (awkward.interlaced_video, "interlacing"),
        (lambda: awkward.with_edit_list(video(4), 1.3), "an edit list"),
        (
            lambda: video(container="webm", codec="libvpx-vp9", muxer_options=(("live", "1"),)),
            "this file",
        ),
    ],
)
def test_what_decord_gets_wrong_goes_to_pyav(decode, make, why):
    assert why in decode(make())[1]
