"""The benchmark of answers: its scoring, its ground truth, and a small run against a stand-in."""

import json
import re
from collections import Counter
from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image, ImageColor

from benchmarks.answers.__main__ import main
from benchmarks.answers.questions import Question
from benchmarks.answers.results import Result, report
from benchmarks.answers.videos import QUARTERS, TITLES, door, draw_slide, lecture, sign, videos
from benchmarks.cost import clips
from tests.support.footage import COLOURS, Camera, encode
from tests.support.stand_in import StandIn, error_response

COAT = Question(
    "brief event", "Which?", "red", ("green", "a blue", "yellow"), ((5, 8), (20, 22)), 1
)
SMALL = "--minutes=1", "--seeds=1", "--max-frames=8"


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B", "B"),
        (" **(B)**\n", "B"),
        ("Answer: B.", "B"),
        ("The answer is B", "B"),
        ("B. Red.", "B"),
        ("Red", "B"),
        ("A blue", "C"),
        ("A. red", None),
        ("A red coat", None),
        ("B or C", None),
        ("B. red\nC. a blue", None),
        ("Not red", None),
        ("E", None),
        ("", None),
    ],
)
def test_only_a_reply_that_is_one_choice_counts(reply, letter):
    assert COAT.chosen(reply) == letter


@pytest.mark.parametrize(
    ("frames_s", "examined", "found"),
    [
        ([5, 21], [], True),
        ([5, 6, 22], [], False),
        ([5], [(21, 60)], True),
        ([5], [(8, 20), (22, 30)], False),
    ],
)
def test_evidence_needs_every_span(frames_s, examined, found):
    assert COAT.has_evidence(frames_s, examined) is found


def test_a_favourite_letter_scores_as_chance():
    questions = [question for video in videos(60, 10, None) for question in video.questions]
    assert Counter(question.letter for question in questions) == dict.fromkeys("ABCD", 15)
    assert all(len(set(question.options.values())) == 4 for question in questions)


def test_a_file_of_the_same_name_is_not_given_anothers_labels(tmp_path):
    (tmp_path / "static_car_park.mp4").write_bytes(b"another")
    assert not any(video.real for video in videos(60, 1, tmp_path))


def frames_of(video, folder):
    """The picture at each half second."""
    video.write(folder / "video.mp4")
    with av.open(folder / "video.mp4") as file:
        return {
            frame.time: frame.to_ndarray(format="rgb24", width=320, height=180).astype(np.int16)
            for frame in file.decode(video=0)
            if frame.time % 0.5 == 0
        }


def within(frames, span):
    return [time_s for time_s in frames if span[0] <= time_s < span[1]]


def test_a_doors_answers_are_in_its_pixels(tmp_path):
    video = door(1, seed=2)
    frames, (coat, parcel, quarter) = frames_of(video, tmp_path), video.questions
    for question in (coat, parcel):
        showing_s = [
            time_s
            for time_s, pixels in frames.items()
            if (np.abs(pixels - COLOURS[question.right]).max(axis=2) < 50).sum() > 50
        ]
        assert showing_s == within(frames, *question.evidence)
    assert {QUARTERS[int(t / 15)] for t in within(frames, *coat.evidence)} == {quarter.right}


def test_a_lectures_answers_are_in_its_pixels(tmp_path):
    video = lecture(1, seed=1)
    frames, (notice, absent, named) = frames_of(video, tmp_path), video.questions

    def nearest(pixels, pictures, rows):
        errors = {name: np.abs(p[rows] - pixels[rows]).sum() for name, p in pictures.items()}
        return min(errors, key=errors.get)

    def drawn(*texts):
        return np.asarray(draw_slide(*texts).resize((320, 180)))

    slides = {title: drawn(title) for title in TITLES}
    titles = {time_s: nearest(pixels, slides, slice(60)) for time_s, pixels in frames.items()}
    minutes, seconds = map(int, re.search(r"(\d+):(\d+)", named.text).groups())
    assert titles[60 * minutes + seconds] == named.right
    assert set(absent.options.values()) - set(titles.values()) == {absent.right}

    def room(time_s):
        rooms = {code: drawn(titles[time_s], code) for code in ("", *notice.options.values())}
        return nearest(frames[time_s], rooms, slice(90, 140))

    rooms = {time_s: code for time_s in frames if (code := room(time_s))}
    assert rooms == dict.fromkeys(within(frames, *notice.evidence), notice.right)


def test_a_sign_has_its_colour_from_the_start_of_its_evidence(tmp_path, monkeypatch):
    (footage := tmp_path / "grey.mp4").write_bytes(
        encode([Image.new("RGB", (64, 36), "grey")], Camera((64, 36)))
    )
    monkeypatch.setattr("benchmarks.answers.videos.SIGN_SHOWN_S", (0.1, 5))  # fewer frames to draw
    video, kept = sign(footage, seed=1), []
    border = video.questions[-1]
    first = round(border.evidence[0][0] * clips.FPS)
    monkeypatch.setattr(
        clips, "encode", lambda frames, *_: kept.extend(islice(frames, first - 1, first + 1))
    )
    video.write(tmp_path / "sign.mp4")
    errors = (
        f.to_ndarray(format="rgb24") - np.array(ImageColor.getrgb(border.right)) for f in kept
    )
    assert [(np.abs(error).max(axis=2) < 20).any() for error in errors] == [False, True]


def test_a_failure_is_wrong_and_has_no_cost():
    asked = "model", "even", "door", False, "brief event", "Which?", "A"
    results = [
        Result(*asked, first=True, chosen="A", evidence=True, tokens=100, media_cpu_s=5),
        Result(*asked, first=False, reply="Hm", evidence=False, tokens=200, media_cpu_s=0.5),
        Result(*asked, first=False, error="It failed."),
    ]
    assert [line for line in report(results).splitlines() if line.startswith("| even")] == [
        "| even | 1 of 3 | 1 of 3 | - | - | 1 of 1 | 1 | 1 |",
        "| even | 1 of 2 | 1 of 2 | - | - | - |",
        "| even | 150 | 5.00 | 0.50 | - | - | - | - |",
    ]


class Guesser(StandIn):
    """It always gives one letter, and names the whole minute when it is asked for spans."""

    letter, refuses = "A", None

    async def _reply(self, request, body, prompt_tokens):
        if self.refuses and self.refuses in str(body["messages"][0]["content"][-1]):
            return error_response(400, "Not this one.")
        spans = json.dumps({"spans": [{"start_s": 0, "end_s": 60}]})
        reply = spans if "response_format" in body else f"</think>{self.letter}"
        return await super()._reply(request, body | {"vllm_xargs": {"reply": reply}}, prompt_tokens)


def rows(printed, method):
    lines = [line for line in printed.out.splitlines() if line.startswith(f"| {method} ")]
    return [line.strip("| ").split(" | ")[1:] for line in lines]


@pytest.fixture
def guesser(monkeypatch):
    monkeypatch.delenv("OMNI_GATEWAY_MEDIA", raising=False)
    backend = Guesser()
    yield backend
    backend.stop()


def test_a_run_resumes_with_the_questions_that_failed(guesser, tmp_path, capsys):
    saved = f"--results={tmp_path / 'saved'}"
    arguments = ["even", *SMALL, f"--backend={guesser.start().url}", saved]
    guesser.refuses = "parcel"
    main(arguments)
    right, _, _ = rows(capsys.readouterr(), "even")
    assert (right[0], right[-1]) == ("2 of 6", "1")

    guesser.letter, guesser.refuses = "B", None
    main(arguments)
    right, _, _ = rows(capsys.readouterr(), "even")
    assert (right[0], right[-1]) == ("3 of 6", "0")

    with pytest.raises(SystemExit, match="it is from a run with"):
        main([*arguments, "--minutes=2"])


def test_a_running_gateway_searches_and_is_left_with_no_upload(guesser, start, tmp_path, capsys):
    gateway, saved = start(guesser, media={"search": {"max_calls": 3}}), tmp_path / "saved"
    main(["search", *SMALL, f"--gateway={gateway.url}/v1", "--key=mine", f"--results={saved}"])
    right, _, _ = rows(capsys.readouterr(), "search")
    results = [json.loads(line) for line in saved.read_text().splitlines()[1:]]
    assert right[0] == "2 of 6"
    assert [len(result["examined"]) for result in results] == [1] * 6
    assert sum(result["tokens"] for result in results) == gateway.metric("tokens_total")
    assert gateway.with_key("mine").send("/v1/files").json["data"] == []
