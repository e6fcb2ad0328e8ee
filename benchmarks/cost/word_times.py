"""The error of word and cue times, on speech whose times are known by construction."""

import io
from statistics import median

import msgspec
import numpy as np

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import WrongReplyError, cost_of
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, RunningServer, gateway
from tests.support import voices
from tests.support.voices import SENTENCES, VOICES, Speech

CUE_ERROR_S = 0.5


def speeches(run: int, sentences: int) -> dict[str, Speech]:
    """Return each kind of speech. The next run gives each sentence to another voice."""
    said, turns = SENTENCES[:sentences], VOICES[run % 4 :] + VOICES[: run % 4]
    meeting = voices.meeting(said, turns)
    singly = (voices.word_by_word(text, turns[n % 4], run) for n, text in enumerate(said))
    return {
        "Connected speech": meeting,
        "Connected speech, 15 dB over white noise": voices.noisy(meeting, 15, run),
        "Words said singly": voices.joined(list(singly)),
    }


async def word_times(bench: Bench) -> list[Figure]:
    figures: dict[tuple[str, str], Figure] = {}

    def add(work: str, unit: str, value: float) -> None:
        figures.setdefault((work, unit), Figure(work, unit)).add(GATEWAY, value)

    model = voices.Transcriber().start()
    try:
        for run in range(bench.runs):
            with gateway(model.url, {}) as server:
                first = _aligned(bench, server, model, voices.connected("Good morning."))
                cost, _ = await cost_of(server, first)
                add("The first request, which loads the model", "s", cost.wall_s)
                speech_s = cpu_s = wall_s = 0.0
                for name, speech in speeches(run, bench.scaled(len(SENTENCES))).items():
                    cost, times = await cost_of(server, _aligned(bench, server, model, speech))
                    starts, ends = speech.errors_s(times)
                    add(f"{name}, starts", "median error in ms", 1e3 * median(starts))
                    add(f"{name}, ends", "median error in ms", 1e3 * median(ends))
                    add(f"{name}, both", "p95 error in ms", 1e3 * np.percentile(starts + ends, 95))
                    speech_s += speech.duration_s
                    cpu_s, wall_s = cpu_s + cost.cpu_s, wall_s + cost.wall_s
                add("Speech aligned", "s for each CPU s", speech_s / cpu_s)
                add("Speech aligned", "s for each s of waiting", speech_s / wall_s)
                add("The aligner's worker", "peak MB", max(server.tree.peaks_mb()))
    finally:
        model.stop()
    return list(figures.values())


async def cue_times(bench: Bench) -> list[Figure]:
    """Measure the cues' starts and ends with the aligner, and as a base install estimates them."""
    figures: dict[str, Figure] = {}
    model = voices.Transcriber().start()
    try:
        for name, align in ((GATEWAY, True), ("Base install", False)):
            for run in range(bench.runs):
                with gateway(model.url, {}, speech={"align": align}) as server:
                    for work, speech in _programmes(run, bench.scaled(len(SENTENCES))).items():
                        errors = await _cue_errors_s(bench, server, model, speech)
                        figure = Figure(work, f"% within {CUE_ERROR_S} s", more_is_better=True)
                        near = sum(error <= CUE_ERROR_S for error in errors)
                        figures.setdefault(work, figure).add(name, 100 * near / len(errors))
    finally:
        model.stop()
    return list(figures.values())


def _programmes(run: int, sentences: int) -> dict[str, Speech]:
    meeting, noisy, _ = speeches(run, sentences).values()
    bare = [word.strip(".,?") for word in meeting.words]
    return {
        "Cues of connected speech": meeting,
        "The same, 15 dB over white noise": noisy,
        "The same, between two tunes": voices.joined([tune := voices.tune(8, run), meeting, tune]),
        # At another level, or the first text would come from the cache.
        "The same, with no punctuation": Speech(meeting.samples * 0.9, bare, meeting.times),
    }


async def _cue_errors_s(
    bench: Bench, server: RunningServer, model: voices.Transcriber, speech: Speech
) -> list[float]:
    model.speech, errors, first = speech, [], 0
    file = io.BytesIO(speech.wav)
    body = await bench.driver.transcribe(server, file, response_format="verbose_json")
    for cue in msgspec.json.decode(body)["segments"]:
        end = first + len(cue["text"].split())
        edges = (speech.times[first][0], cue["start"]), (speech.times[end - 1][1], cue["end"])
        errors += [abs(found - true) for true, found in edges if true is not None]
        first = end
    if first != len(speech.words):
        raise WrongReplyError(f"The cues have {first} of {len(speech.words)} words.")
    return errors


async def _aligned(
    bench: Bench, server: RunningServer, model: voices.Transcriber, speech: Speech
) -> list[tuple[float, float]]:
    model.speech = speech
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    body = await bench.driver.transcribe(server, io.BytesIO(speech.wav), **fields)
    reply = msgspec.json.decode(body)
    notes = reply["gateway"]["notes"]
    if len(reply["words"]) != len(speech.words) or any("aligned" in note for note in notes):
        raise WrongReplyError(f"Not all of {len(speech.words)} words were aligned: {notes}")
    return [(word["start"], word["end"]) for word in reply["words"]]
