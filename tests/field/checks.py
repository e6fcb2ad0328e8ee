"""One check for each key that a case's `expect` can hold. Each gets the outcome and the value."""

import colorsys
import json
from dataclasses import dataclass

import numpy as np
import pytest

from tests.support.prompt import render_prompt

RATE = 16000


@dataclass
class Outcome:
    """What the backend was sent, and the message that the client got."""

    body: dict
    seen: list
    message: dict
    other_body: dict | None = None

    @property
    def prompt(self):
        return render_prompt(self.body).replace("\u200b", "")

    @property
    def pictures(self):
        return [picture.convert("RGB") for item in self.seen for picture in item.pictures]

    @property
    def sound(self):
        return np.concatenate([item.samples for item in self.seen if item.kind == "audio"])


def _colour_at(picture, point):
    x, y = round(point[0] * picture.width), round(point[1] * picture.height)
    return np.asarray(picture)[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3].mean(axis=(0, 1))


def _shows(picture, point, colour):
    return np.abs(_colour_at(picture, point) - colour).max() < 40


def _spectrum(samples):
    """Return the frequencies, and the amplitude of a tone at each."""
    window = np.hanning(len(samples))
    levels = np.abs(np.fft.rfft(samples * window)) * 2 / window.sum()
    return np.fft.rfftfreq(len(samples), 1 / RATE), levels


def _level(samples, hz):
    """Return the amplitude of this tone in the quarter of a second where it is loudest."""
    size = RATE // 4
    spectra = (_spectrum(samples[at : at + size]) for at in range(0, len(samples) - size + 1, 800))
    return max(levels[np.abs(at - hz) < 15].max() for at, levels in spectra)


def hue(outcome, degrees):
    found = colorsys.rgb_to_hsv(*_colour_at(outcome.pictures[0], (0.5, 0.5)))[0] * 360
    assert found == pytest.approx(degrees, abs=10)


def colours(outcome, wanted):
    for point, colour in wanted:
        assert any(_shows(picture, point, colour) for picture in outcome.pictures), colour


def stands_out(outcome, points):
    figure, ground = (_colour_at(outcome.pictures[0], points[key]) for key in ("figure", "ground"))
    assert np.abs(figure - ground).max() > 80


def aspect(outcome, ratio):
    width, height = outcome.pictures[0].size
    assert width / height == pytest.approx(ratio, rel=0.06)


def tones(outcome, wanted):
    for hz in wanted:
        assert _level(outcome.sound, hz) > 0.02, hz


def undistorted(outcome, wanted):
    samples = outcome.sound
    frequencies, levels = _spectrum(samples[len(samples) // 4 : -len(samples) // 4])
    own = np.abs(frequencies[:, None] - wanted).min(axis=1) < 25
    assert levels[~own].max() < 0.01 * levels[own].max()


def in_step(outcome, event):
    (video,) = (item for item in outcome.seen if item.kind == "video")
    frames = zip(video.times, outcome.pictures, strict=True)
    seen_s = next(at for at, picture in frames if _shows(picture, (0.5, 0.5), event["colour"]))
    windows = np.split(outcome.sound, range(RATE // 4, len(outcome.sound) - RATE // 4, RATE // 4))
    heard = next(n for n, window in enumerate(windows) if _level(window, event["hz"]) > 0.05)
    assert seen_s == pytest.approx(heard / 4, abs=0.5)


def drawn_or_written(outcome, words):
    """A page is drawn with whatever fonts the machine has, so only the text can be relied on."""
    assert words["text"] in outcome.prompt.replace(" ", "")


def prompt_has(outcome, texts):
    for text in texts:
        assert text in outcome.prompt


def answers_lack(outcome, texts):
    answers = [m["content"] for m in outcome.body["messages"] if m["role"] == "assistant"]
    for text in texts:
        assert text not in json.dumps(answers)


def results_match(outcome, pairs):
    """The template prints no ids, so the nth result is read as the answer to the nth call."""
    by_call, by_result = (sorted(pairs, key=lambda p: outcome.prompt.index(p[n])) for n in (0, 1))
    assert by_call == by_result


def reads_differently(outcome, _):
    for content_format in ("string", "openai"):
        one, other = (render_prompt(b, content_format) for b in (outcome.body, outcome.other_body))
        assert one != other


def offers(outcome, names):
    for name in names:
        assert any(name in tool["function"]["name"] for tool in outcome.body["tools"])


def _named(function):
    return [function["name"], json.loads(function["arguments"])]


def calls(outcome, wanted):
    assert [_named(call["function"]) for call in outcome.message["tool_calls"]] == wanted


def function_call(outcome, wanted):
    assert _named(outcome.message["function_call"]) == wanted


def says(outcome, wanted):
    assert {key: (outcome.message.get(key) or "").strip() for key in wanted} == wanted


def json_answer(outcome, wanted):
    assert json.loads(outcome.message["content"]) == wanted
