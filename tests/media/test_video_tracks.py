"""The model sees what a player shows: the right track, cropped, and in step with its sound."""

import colorsys

import numpy as np
import pytest
from PIL import Image

from gateway.media.colour import BT2020, to_srgb
from tests.support import awkward, media
from tests.support.media import card, colour_error, number_on, part, pitch, video
from tests.support.tracks import (
    NO_REORDERING,
    RATE,
    cropped_video,
    late_picture,
    muxed,
    title,
    transparent_video,
)

NO_PRUNING = {"video": {"prune": False}}


def hue_of(colour):
    return colorsys.rgb_to_hsv(*colour)[0] * 360


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
@pytest.mark.parametrize(
    "colour", [(255, 120, 10), (20, 140, 255), (150, 255, 30), (255, 40, 150), (230, 170, 140)]
)
def test_a_bright_hdr_colour_keeps_its_hue(send, transfer, colour):
    clip = awkward.hdr_video(Image.new("RGB", (64, 64), colour), transfer, brightness=4)
    (seen,), _ = send(part("video", clip))
    assert hue_of(seen.pictures[0].getpixel((9, 9))) == pytest.approx(hue_of(colour), abs=5)


@pytest.mark.parametrize("brightness", [1, 5, 20, 45])
def test_hue_holds_up_to_the_top_of_pq(brightness):
    signal = awkward.hdr_signal(Image.new("RGB", (1, 1), (255, 120, 10)), "pq", brightness)
    picture = Image.fromarray(np.rint(signal * 255).astype(np.uint8))
    seen = to_srgb(picture, awkward.TRANSFERS["pq"], BT2020).getpixel((0, 0))
    assert hue_of(seen) == pytest.approx(27, abs=5)


@pytest.mark.parametrize("container", ["mp4", "mov", "matroska", "mpegts"])
@pytest.mark.parametrize("default", [None, 0])
@pytest.mark.parametrize(
    "poster", [{"seconds": 0.1, "size": (640, 360)}, {"seconds": 0.12, "fps": 25}], ids=str
)
def test_the_moving_track_is_shown_and_not_a_poster(send, container, default, poster):
    tracks = video(**poster, options=NO_REORDERING), video(3, options=NO_REORDERING)
    (seen,), notes = send(part("video", muxed(container, *tracks, default=default)))
    assert [number_on(picture) for picture in seen.pictures] == [0, 5, 10, 15, 20, 25]
    assert "only the main one of its 2 video tracks" in notes


@pytest.mark.parametrize(
    ("default", "size", "frames"),
    [(0, (320, 180), 2), (1, (160, 90), 4), (None, (240, 136), 2), (None, (320, 180), 4)],
)
def test_of_moving_tracks_the_default_or_first_full_size_one_is_shown(send, default, size, frames):
    tracks = video(1), video(2, size=size)
    (seen,), _ = send(part("video", muxed("matroska", *tracks, default=default)))
    assert len(seen.pictures) == frames


@pytest.mark.parametrize("container", ["mp4", "mov", "matroska"])
@pytest.mark.parametrize(("rotation", "pixel_aspect"), [(0, 1), (90, 1), (0, 2), (270, 2)])
def test_a_containers_crop_is_applied(send, container, rotation, pixel_aspect):
    (seen,), _ = send(part("video", cropped_video(container, rotation, pixel_aspect)))
    picture = seen.pictures[0]
    assert picture.width / picture.height == pytest.approx(4 / 3, rel=0.06)
    assert colour_error(picture) < 10
    assert np.asarray(picture.convert("L")).max() < 190


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts", "flv"])
@pytest.mark.parametrize("lead_s", [1, 12])
def test_sound_before_the_picture_is_heard_in_step(send, container, lead_s):
    (seen, sound), notes = send(part("video", late_picture(container, lead_s)))
    assert seen.times == pytest.approx(lead_s + np.arange(4) / 2, abs=0.07)
    assert [number_on(picture) for picture in seen.pictures] == [0, 5, 10, 15]
    start = round(seen.times[0] * RATE)
    assert pitch(sound.samples[: RATE // 2]) == 440
    assert pitch(sound.samples[start - 1600 : start]) == 440
    assert pitch(sound.samples[start : start + 1600]) == 880
    assert notes == ""


@pytest.mark.parametrize(
    ("start_s", "end_s", "times", "heard"),
    [(1, 3, [2, 2.5], 440), (3, 4, [3, 3.5], 880), (0, 1, [2], 440)],
)
def test_a_clip_counts_from_the_first_sound(send, start_s, end_s, times, heard):
    clip = {"video": {"start_s": start_s, "end_s": end_s}}
    (seen, sound), notes = send(part("video", late_picture("mp4", 2)), gateway=clip)
    assert seen.times == times
    assert [2 + number_on(picture) / 10 for picture in seen.pictures] == times
    assert len(sound.samples) == (end_s - start_s) * RATE
    assert pitch(sound.samples[: RATE // 2]) == heard
    assert ("the picture starts after the clip" in notes) == (end_s <= 2)


def test_sound_that_an_edit_list_hides_does_not_move_the_clock(send):
    trimmed = muxed("mp4", video(4), media.audio(4, "ipod", "aac"), delays_s=(-1.5, -1.5))
    (seen, sound), _ = send(part("video", trimmed))
    assert seen.times[0] == 0
    assert len(sound.samples) / RATE == pytest.approx(2.5, abs=0.1)


def test_an_mp4_starts_black_to_stay_in_step_with_its_sound(send):
    (seen, _), notes = send(part("video", late_picture("mp4", 1)), model="strict")
    assert seen.times == [0, 0.5, 1, 1.5, 2, 2.5]
    assert np.max(seen.pictures[:2]) < 5
    assert [number_on(picture) for picture in seen.pictures[2:]] == [0, 5, 10, 15]
    assert "Its first 1 s are black" in notes


def test_black_frames_do_not_crowd_out_the_picture(send):
    few = {"video": {"max_frames": 4}}
    (seen, _), notes = send(part("video", late_picture("mp4", 12)), model="strict", gateway=few)
    assert [number_on(picture) for picture in seen.pictures] == [0, 5, 10, 15]
    assert "The sound starts 12 s before its first frame" in notes


TRANSPARENT = {
    "VP8": ("webm", "libvpx", "yuva420p"),
    "VP9": ("webm", "libvpx-vp9", "yuva420p"),
    "VP9 in MKV": ("matroska", "libvpx-vp9", "yuva420p"),
    "ProRes 4444": ("mov", "prores_ks", "yuva444p10le"),
    "PNG in MOV": ("mov", "png", "rgba"),
    "QuickTime Animation": ("mov", "qtrle", "argb"),
    "GIF": ("GIF",),
    "APNG": ("PNG",),
    "WebP": ("WEBP",),
    "AVIF": ("AVIF",),
}


def ground_and_figure(picture):
    grey = picture.convert("L")
    return grey.getpixel((9, 9)), grey.getpixel((grey.width // 2, grey.height // 2))


@pytest.mark.parametrize("encoding", TRANSPARENT.values(), ids=TRANSPARENT)
@pytest.mark.parametrize("hidden", [0, 255])
@pytest.mark.parametrize("grey", [0, 255])
def test_a_transparent_title_stands_out(send, encoding, hidden, grey):
    data = transparent_video([title(None, hidden), title(grey, hidden)], *encoding)
    (seen,), _ = send(part("video", data), gateway=NO_PRUNING)
    empty, (ground, figure) = map(ground_and_figure, seen.pictures)
    assert figure == pytest.approx(grey, abs=12)
    assert abs(ground - figure) > 120
    assert empty == pytest.approx((ground, ground), abs=12)


@pytest.mark.parametrize("kind", ["VP9", "WebP", "sequence"])
def test_one_background_suits_dark_and_light_frames(send, kind):
    titles = [title(0), title(255)]
    if kind == "sequence":
        data = "data:video/jpeg;base64," + ",".join(media.b64(media.save(t, "PNG")) for t in titles)
    else:
        data = transparent_video(titles, *TRANSPARENT[kind])
    (seen,), _ = send(part("video", data), gateway=NO_PRUNING)
    dark, light = map(ground_and_figure, seen.pictures)
    assert dark == pytest.approx((128, 0), abs=12)
    assert light == pytest.approx((128, 255), abs=12)


@pytest.mark.parametrize("kind", ["video", "image"])
def test_the_canvas_around_a_webps_opaque_frames_is_clear(send, kind):
    frames = [title(None), title(None)]
    for frame, colour in zip(frames, ("black", "navy"), strict=True):
        frame.paste(colour, (32, 32, 128, 64))
    (seen,), _ = send(part(kind, transparent_video(frames, "WEBP")))
    assert ground_and_figure(seen.pictures[0]) == pytest.approx((255, 0), abs=12)


def test_a_transparent_webm_keeps_its_rotation_and_colours(send):
    stored = card(90, 160).rotate(-90, expand=True).convert("RGBA")
    data = transparent_video([stored], *TRANSPARENT["VP9"], rotation=90)
    (seen,), _ = send(part("video", data))
    assert seen.pictures[0].width < seen.pictures[0].height
    assert colour_error(seen.pictures[0]) < 10


def test_sound_that_starts_long_after_the_picture_is_not_called_cut_off(send):
    data = muxed("matroska", video(14), media.audio(2, "ipod", "aac"), delays_s=(1, 13))
    (seen,), notes = send(part("audio", data))
    assert "cut off" not in notes
    # Its times are the video's, as subtitles need.
    assert len(seen.samples) / RATE == pytest.approx(14, abs=0.1)
    assert (abs(seen.samples) > 0.01).argmax() / RATE == pytest.approx(12, abs=0.1)
