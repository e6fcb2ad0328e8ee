"""Decode audio to 16 kHz mono PCM in constant memory, and write it as WAV.

A soundtrack stays on its video's clock: gaps in the timestamps become silence. The mix is kept as
floats until its peak is known, so that it can be turned down and not clipped.
"""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from gateway.core.errors import EmptyClipError, MediaError, MediaLimitError
from gateway.core.media import SAMPLE_RATE, StoredFile
from gateway.core.options import Clip
from gateway.media.audio_decode import TrackDecoder
from gateway.media.audio_length import plays_past, stated_length_s
from gateway.media.container import (
    LogHints,
    audio_streams,
    capture_hints,
    declared_duration_s,
    duration_limit_error,
    missing_s,
    open_media,
    truncation_note,
    video_streams,
)
from gateway.media.files import hash_file, read_spans
from gateway.media.mixing import (
    SILENT_PEAK,
    ChannelMixer,
    Layout,
    Samples,
    Weights,
    gains_within_full_scale,
)
from gateway.media.timeline import TimedRecording, Timeline, read_timeline
from gateway.media.types import LOUDNESS_HOP, AudioInfo, AudioSpec
from gateway.media.video.index import from_first_sound
from gateway.media.video.stored_index import index_file
from gateway.media.voice import find_speech
from gateway.media.wav_length import understates_length

_FAINT_PEAK = 0.01  # -40 dBFS: an unused input's hiss
_LOUDER = 4  # 12 dB
_MAX_TRACKS = 32  # to try, when the default one is silent
_NOTED_PEAK = 2**0.5  # loud music often decodes a little over full scale
_UNSTATED_S = 60  # so much sound beyond a header's length shows that it is wrong
_FLOAT_BYTES = 4
_BLOCK_SAMPLES = 64 * LOUDNESS_HOP
_PAUSE_HOPS = 5  # a quarter of a second: shorter gaps occur inside words


def analyse_audio(
    source: StoredFile, clip: Clip, origin_s: float | None, max_duration_s: float, out: Path
) -> AudioInfo:
    """Decode the clip to raw 16-bit PCM at `out`, and find its loudness and speech.

    For a soundtrack, `origin_s` is the file's own time of its video's 0 s. A video that is taken
    as audio gets the same clock, and so the same samples, which lets the two share a transcript.
    """
    timeline = read_timeline(source.path)
    clock_s = _video_origin_s(source.path, timeline) if origin_s is None else origin_s
    with out.open("w+b") as file:
        writer = _ClipWriter(file, clip, clock_s, max_duration_s)
        sounding = [timed for timed in timeline.recordings if timed.has_sound]
        if sounding[1:]:  # no header gives the length of them all
            writer.check_length(sounding[-1], sounding[0].start_s if clock_s is None else clock_s)
        for timed in sounding:
            if not writer.is_full:
                writer.append(timed)
        peak = max((track.peak for track in writer.tracks), default=0)
        _convert_to_pcm(file, peak)
    if not writer.count and origin_s is None:
        if writer.first:
            raise EmptyClipError(f"start_s is {clip.start_s:g}, but the audio ends before that.")
        raise MediaError("The file holds no audio that can be decoded.")
    notes = _track_notes(writer.tracks)
    if origin_s is None:  # for a soundtrack, the video has these notes
        notes = timeline.notes + (() if writer.is_full else _cut_off_note(writer)) + notes
    if peak > _NOTED_PEAK:
        decibels = 20 * math.log10(peak)
        notes += (f"the sound peaked {decibels:.0f} dB above full scale, and was turned down.",)
    silent = peak < SILENT_PEAK
    return AudioInfo(
        hash_file(out),
        writer.count,
        silent,
        _loudness(out),
        notes,
        writer.origin_s or 0,
        speech=() if silent else find_speech(out),
    )


def _video_origin_s(path: Path, timeline: Timeline) -> float | None:
    """Return the file's own time of its video's 0 s, or None if its sound has no such clock."""
    pictured = next((timed for timed in timeline.recordings if timed.has_picture), None)
    if pictured is None:
        return None
    with suppress(MediaError, MediaLimitError, av.FFmpegError):  # a bad picture spoils no sound
        with open_media(pictured.recording) as container:
            if not video_streams(container):
                return None
        index = index_file(path)
        video = from_first_sound(index.on_one_clock())
        if index.joined or video.sound_start_s is not None:
            return video.origin_s
    return None


@dataclass(frozen=True)
class _Track:
    """What decoding one track of one recording gave."""

    rank: int  # 0 for the default track
    number: int  # in the file's order, from 1
    total: int  # of the recording's tracks
    samples: int
    peak: float
    origin_s: float | None  # on the timeline's clock
    damaged: int
    declared_s: float
    hints: LogHints
    better_weights: Mapping[Layout, Weights]
    played_s: float = 0  # from the recording's start


class _ClipWriter:
    """Writes a clip as mono floats, from the best track of each recording in turn."""

    def __init__(
        self, file: BinaryIO, clip: Clip, origin_s: float | None, max_duration_s: float
    ) -> None:
        self._file = file
        self._max_duration_s = max_duration_s
        self._last = None if clip.end_s is None else round(clip.end_s * SAMPLE_RATE)
        self.first = round(clip.start_s * SAMPLE_RATE)
        self.origin_s = origin_s
        self.count = 0
        self.tracks: list[_Track] = []

    @property
    def is_full(self) -> bool:
        return self.first + self.count == self._last

    def check_length(self, timed: TimedRecording, origin_s: float | None) -> None:
        """Raise if the recording's packets show that the clip is too long. Decodes next to none."""
        limit = self.first + self._max_duration_s * SAMPLE_RATE
        if self._last is not None and self._last <= limit:
            return
        own_origin_s = None if origin_s is None else origin_s - timed.shift_s
        if plays_past(timed.recording, own_origin_s, limit / SAMPLE_RATE):
            raise duration_limit_error(self._max_duration_s)

    def append(self, timed: TimedRecording) -> None:
        """Write the recording's default track, or another if that has no sound to speak of."""
        start = 0
        if self.tracks and self.origin_s is not None:
            # A codec pads the end of a recording, and the next one starts over that.
            start = round((timed.start_s - self.origin_s) * SAMPLE_RATE)
            self.count = min(self.count, max(0, start - self.first))
        best, tried = self._write(timed, 0, {}), 0
        while best.peak < _FAINT_PEAK and tried + 1 < min(best.total, _MAX_TRACKS):
            tried += 1
            with suppress(MediaError):
                other = self._write(timed, tried, {})
                if other.peak > (SILENT_PEAK if best.peak < SILENT_PEAK else _LOUDER * best.peak):
                    best = other
        if best.rank != tried or best.better_weights:
            best = self._write(timed, best.rank, best.better_weights)
        self.count += best.samples
        self.origin_s = best.origin_s
        self.tracks.append(replace(best, played_s=(self.first + self.count - start) / SAMPLE_RATE))

    def _write(self, timed: TimedRecording, rank: int, weights: Mapping[Layout, Weights]) -> _Track:
        """Decode one track, in place of anything written since the recording before."""
        self._file.truncate(self._file.seek(_FLOAT_BYTES * self.count))
        own_origin_s = None if self.origin_s is None else self.origin_s - timed.shift_s
        mixer, samples, peak = ChannelMixer(weights), 0, 0.0
        ignore_length = understates_length(timed.recording)
        with (
            capture_hints() as hints,
            open_media(timed.recording, ignore_length=ignore_length) as container,
        ):
            streams = audio_streams(container)
            stream = streams[rank]
            decoder = TrackDecoder(container, stream, mixer, own_origin_s)
            blocks = decoder.blocks(self.first / SAMPLE_RATE)
            stated_s = stated_length_s(container, stream) - self.first / SAMPLE_RATE
            trusted_s = 0 if stated_s > self._max_duration_s else max(0, stated_s) + _UNSTATED_S
            for block in _clip_blocks(blocks, self.first + self.count, self._last):
                samples += len(block)
                if self.count + samples > self._max_duration_s * SAMPLE_RATE:
                    raise duration_limit_error(self._max_duration_s)
                if samples > trusted_s * SAMPLE_RATE:
                    self.check_length(timed, self.origin_s)
                    trusted_s = math.inf
                peak = max(peak, float(np.abs(block).max()))
                self._file.write(block.tobytes())
            return _Track(
                rank=rank,
                number=sum(each.index <= stream.index for each in streams),
                total=len(streams),
                samples=samples,
                peak=peak,
                origin_s=None if decoder.origin_s is None else decoder.origin_s + timed.shift_s,
                damaged=decoder.damaged,
                declared_s=declared_duration_s(stream, decoder.first_s or 0),
                hints=hints,
                better_weights=mixer.better_weights(),
            )


def _cut_off_note(writer: _ClipWriter) -> tuple[str, ...]:
    played = [track for track in writer.tracks if track.samples]
    lost_s = sum(missing_s(t.played_s, t.declared_s) for t in played if not t.hints.length_guessed)
    played_s = (writer.first + writer.count) / SAMPLE_RATE
    return truncation_note(played_s, played_s + lost_s, any(t.hints.ended_early for t in played))


def _track_notes(tracks: list[_Track]) -> tuple[str, ...]:
    notes: tuple[str, ...] = ()
    if damaged := sum(track.damaged for track in tracks):
        notes += (f"{damaged} damaged audio packets were skipped.",)
    if other := next((track for track in tracks if track.rank), None):
        notes += (
            f"audio track {other.number} of {other.total} was used, because the default one is "
            "silent or nearly so.",
        )
    elif (total := max((track.total for track in tracks), default=0)) > 1:
        notes += (f"only the default of its {total} audio tracks was used.",)
    return notes


def to_wav(spec: AudioSpec) -> bytes:
    """Return the samples as a WAV file. A lossy codec's padding would change the token count."""
    import soundfile  # here, since the server imports this module and only workers run it

    (pcm,) = read_spans(spec.file.path, [(2 * spec.first, 2 * spec.samples)])
    out = io.BytesIO()
    soundfile.write(out, np.frombuffer(pcm, "<i2"), SAMPLE_RATE, "PCM_16", format="WAV")
    return out.getvalue()


def _convert_to_pcm(file: BinaryIO, peak: float) -> None:
    """Turn the file's floats into 16-bit samples in place, within full scale."""
    gains = None
    if peak > 1:
        peaks = [
            np.maximum.reduceat(np.abs(block), range(0, len(block), LOUDNESS_HOP))
            for _, block in _read_floats(file)
        ]
        gains = gains_within_full_scale(np.concatenate(peaks)) if peaks else None
    end = 0
    for first, block in _read_floats(file):
        scaled = block * 32768
        if gains is not None:
            edges = gains[first // LOUDNESS_HOP :][: _BLOCK_SAMPLES // LOUDNESS_HOP + 1]
            scaled *= np.interp(np.arange(len(block)) / LOUDNESS_HOP, range(len(edges)), edges)
        file.seek(end)
        end += file.write(np.rint(scaled).clip(-32768, 32767).astype("<i2").tobytes())
    file.truncate(end)


def _read_floats(file: BinaryIO) -> Iterator[tuple[int, Samples]]:
    """Yield blocks with their positions. The caller may seek in between."""
    for first in range(0, file.seek(0, io.SEEK_END) // _FLOAT_BYTES, _BLOCK_SAMPLES):
        file.seek(_FLOAT_BYTES * first)
        yield first, np.frombuffer(file.read(_FLOAT_BYTES * _BLOCK_SAMPLES), np.float32)


def _loudness(path: Path) -> bytes:
    """Return a smoothed level for each `LOUDNESS_HOP` samples, in steps of 6 dB."""
    powers = [np.zeros(0, np.float32)]
    with path.open("rb") as file:
        while block := file.read(2 * LOUDNESS_HOP * 1024):
            samples = np.frombuffer(block, "<i2").astype(np.float32)
            hops = samples[: len(samples) // LOUDNESS_HOP * LOUDNESS_HOP].reshape(-1, LOUDNESS_HOP)
            powers.append(hops.var(axis=1))
    power = np.concatenate(powers)
    if len(power) < _PAUSE_HOPS:
        return b""
    smooth = np.convolve(power, np.full(_PAUSE_HOPS, 1 / _PAUSE_HOPS), "same")
    return np.asarray(np.log2(1 + smooth) / 2, np.uint8).tobytes()


def _clip_blocks(
    blocks: Iterator[tuple[int, Samples]], first: int, last: int | None
) -> Iterator[Samples]:
    """Yield the samples from `first` to `last`, with silence wherever the file has a gap."""
    next_sample = first
    for position, block in blocks:
        end = position + len(block) if last is None else min(position + len(block), last)
        while next_sample < min(position, end):
            silence = min(min(position, end) - next_sample, SAMPLE_RATE)
            yield np.zeros(silence, np.float32)
            next_sample += silence
        if next_sample < end:
            yield block[next_sample - position : end - position]
            next_sample = end
        if next_sample == last:
            return
