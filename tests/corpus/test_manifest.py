"""Every file of a corpus, judged against its manifest on what reaches the backend.

The corpus is the folder that OMNI_GATEWAY_MEDIA names. Its cards hold eight bars: half-seconds in
a video, the page in a document.
"""

import json
import mimetypes

import pytest

from tests.support import media
from tests.support.samples import CORPUS
from tests.support.stand_in import StandIn

MANIFEST = CORPUS / "manifest.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.is_file() else []
BARS = 8


def entries(wanted):
    chosen = [entry for entry in ENTRIES if wanted(entry)]
    return pytest.mark.parametrize("entry", chosen, ids=[entry["file"] for entry in chosen])


def of_kind(kind):
    return entries(lambda entry: entry["kind"] == kind and "refuse" not in entry["expect"])


def as_part(entry, spelling):
    path = CORPUS / entry["file"]
    mime = entry.get("declared_mime") or mimetypes.guess_type(path)[0] or "application/octet-stream"
    if spelling == "file" or entry["kind"] == "document":
        return media.file(path.read_bytes(), path.name, mime)
    kind = "video" if mime.startswith("video/") else entry["kind"]
    return media.part(kind, path.read_bytes(), mime)


spellings = pytest.mark.parametrize("spelling", ["url", "file"])


def assert_shape(picture, width, height):
    # The model's size is a whole number of 32-pixel blocks.
    assert picture.width / picture.height == pytest.approx(width / height, rel=0.06)


def assert_sound(sound, expect):
    assert sound.rate == 16000
    assert sound.channels == 1
    if change_s := expect.get("tone_change_s"):
        start, change = (round(s * 16000) for s in (expect.get("audio_start_s", 0), change_s))
        slack = min(2400, change // 4)
        before, after = (
            sound.samples[start:change][-8000:-slack],
            sound.samples[change:][slack:8000],
        )
        assert [media.pitch(before), media.pitch(after)] == pytest.approx([440, 880], abs=15)


def assert_video(seen, notes, entry):
    expect, (video, *sound) = entry["expect"], seen
    assert_shape(video.pictures[0], expect["display_width"], expect["display_height"])
    assert video.times[0] == 0
    assert expect["duration_s"] * 0.95 - 1.2 <= video.times[-1] < expect["duration_s"] + 0.15
    assert ("cut off" in notes) == expect.get("truncated", False)
    assert len(sound) == (expect["has_audio"] and not expect.get("silent_audio"))
    if sound:
        assert_sound(sound[0], expect)
    if entry["scheme"] == "quadrants":
        for time_s, picture in zip(video.times, video.pictures, strict=True):
            held_s = [shown for shown in expect.get("frame_times_s", [time_s]) if shown <= time_s]
            slack = video.mime == "video/mp4"
            assert media.number_on(picture, BARS) == pytest.approx(
                int(2 * held_s[-1] + 0.003), abs=int(slack)
            )
            assert media.is_vivid(picture) if "hdr" in expect else media.colour_error(picture) < 10


@of_kind("video")
@pytest.mark.parametrize(("spelling", "model"), [("url", "omni"), ("file", "strict")])
def test_video(send, entry, spelling, model):
    assert_video(*send(as_part(entry, spelling), model=model), entry)


@pytest.fixture(scope="module")
def decord(module_start):
    backend = StandIn()
    return module_start(backend, media={"video": {"decoder": "decord"}}), backend


@of_kind("video")
def test_video_through_decord(decord, entry):
    gateway, backend = decord
    notes = gateway.chat(media.user(as_part(entry, "url"))).notes
    assert_video(backend.seen, notes, entry)


@entries(lambda entry: "events" in entry["expect"])
def test_pruning_misses_no_event(send, entry):
    (video, *_), _ = send(as_part(entry, "url"))
    for event in entry["expect"]["events"]:
        assert any(event["start_s"] <= time < event["end_s"] for time in video.times), event
    if entry["scheme"] == "events":
        assert len(video.times) <= 0.15 * 2 * entry["expect"]["duration_s"]


@entries(lambda entry: "moving_camera" in entry["file"])
def test_pruning_drops_nothing_from_a_moving_camera(send, entry):
    (video, *_), notes = send(as_part(entry, "url"))
    assert len(video.times) == 10
    assert notes == ""


@of_kind("audio")
@spellings
def test_audio(send, entry, spelling):
    (sound,), notes = send(as_part(entry, spelling))
    assert len(sound.samples) / 16000 == pytest.approx(entry["expect"]["duration_s"], abs=0.15)
    assert ("cut off" in notes) == entry["expect"].get("truncated", False)
    assert_sound(sound, entry["expect"])


@of_kind("image")
@spellings
def test_image(send, entry, spelling):
    (image,), _ = send(as_part(entry, spelling))
    picture, expect = image.pictures[0], entry["expect"]
    assert_shape(picture, expect["display_width"], expect["display_height"])
    if "code" in expect:
        assert media.number_on(picture, BARS) == expect["code"]
        assert expect.get("monochrome") or media.colour_error(picture) < 10


@of_kind("document")
def test_document(send, entry):
    seen, _ = send(as_part(entry, "file"))
    expect = entry["expect"]
    usual = [[expect["display_width"], expect["display_height"]]] * expect["pages"]
    for number, (page, size) in enumerate(
        zip(seen, expect.get("page_sizes", usual), strict=True), 1
    ):
        assert_shape(page.pictures[0], *size)
        if entry["scheme"] == "quadrants":
            assert media.number_on(page.pictures[0], BARS) == number
            assert media.colour_error(page.pictures[0]) < 10


@entries(lambda entry: entry["kind"] == "document" and "text" in entry["expect"])
def test_document_as_text(start, entry):
    backend = StandIn()
    start((backend, {"limits": {"image": 0}})).chat(media.user(as_part(entry, "file")))
    assert entry["expect"]["text"] in backend.requests[-1]["messages"][0]["content"][0]["text"]


@entries(lambda entry: "refuse" in entry["expect"])
@spellings
def test_broken(gateway, entry, spelling):
    reply = gateway.chat(media.user(as_part(entry, spelling)), model="omni")
    error = reply.json["error"]
    assert reply.status == 400
    assert error["param"] == "messages[0].content[0]"
    causes = ("empty", "HTML", "moov", "password")
    assert [c in error["message"] for c in causes] == [
        c in entry["expect"]["refuse"] for c in causes
    ]
