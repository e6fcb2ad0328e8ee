"""Audio: 16 kHz mono, on the clock of the picture that it belongs to, in constant memory."""

import io
import wave
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from gateway.chat.request import Stored
from gateway.chat.wishes import Clip
from gateway.errors import MediaError
from gateway.fit.facts import LOUDNESS_HOP, AudioFacts
from gateway.fit.pieces import AudioForm
from gateway.media.container import (
    cut_off_note,
    listening,
    longest_gap_s,
    open_media,
    packets,
    promised_s,
    sound_stream,
    too_long,
)
from gateway.media.files import read_spans, stored
from gateway.models.base import SAMPLE_RATE

Samples = NDArray[np.float32]  # channels x time

SILENT_PEAK = 0.001  # -60 dBFS
MIN_GAP_S = 0.1  # smaller jumps in the timestamps are jitter
_PRE_ROLL_S = 1.0  # a decoder needs the packets just before a clip
_RATES = range(1000, 1_536_001)  # resampling from a wilder one takes minutes
_PAUSE_HOPS = 5  # a quarter of a second: shorter gaps occur inside words


def analyse_audio(
    source: Stored, clip: Clip, origin_s: float | None, max_duration_s: float, out: Path
) -> AudioFacts:
    """`origin_s` is the file's time of the first picture, when this is a soundtrack."""
    first = round(clip.start_s * SAMPLE_RATE)
    last = None if clip.end_s is None else round(clip.end_s * SAMPLE_RATE)
    with listening() as hints, open_media(source.path) as container:
        decoder = _Decoder(container, origin_s, clip.start_s)
        count, peak = _write_mono(_window(decoder.blocks(), first, last), out, max_duration_s)
    if not count and origin_s is None:
        raise MediaError(
            f"start_s is {clip.start_s:g}, but the audio ends before that."
            if first
            else "The file holds no audio that can be decoded."
        )
    notes: tuple[str, ...] = ()
    if origin_s is None and first + count != last:
        claimed_s = 0 if hints.length_guessed else decoder.promised_s
        notes += cut_off_note((first + count) / SAMPLE_RATE, claimed_s, hints.ended_early)
    if decoder.damaged:
        notes += (f"{decoder.damaged} damaged audio packets were skipped.",)
    if decoder.tracks > 1:
        notes += (f"only the default of its {decoder.tracks} audio tracks was used.",)
    silent = peak < SILENT_PEAK
    return AudioFacts(stored(out), count, silent, _loudness(out), notes, decoder.origin_s or 0)


def to_wav(form: AudioForm) -> bytes:
    """WAV, because a lossy codec's padding would change the token count."""
    out = io.BytesIO()
    with wave.open(out, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        (samples,) = read_spans(form.file.path, [(2 * form.first, 2 * form.samples)])
        sound.writeframes(samples)
    return out.getvalue()


def _write_mono(blocks: Iterator[Samples], out: Path, max_duration_s: float) -> tuple[int, float]:
    """Returns the number of samples and their peak."""
    # Two channels in opposite phase cancel when summed, so keep their difference as well.
    difference = out.with_suffix(".side")
    energy, peak, count = np.zeros(2), np.zeros(2), 0
    with out.open("wb") as mid, difference.open("wb") as side:
        for block in blocks:
            count += block.shape[1]
            if count > max_duration_s * SAMPLE_RATE:
                raise too_long(max_duration_s)
            left, right = np.nan_to_num(block[[0, -1]], posinf=1, neginf=-1) / 2
            mixes = np.stack([left + right, left - right]).clip(-1, 32767 / 32768)
            energy += np.square(mixes).sum(axis=1)
            peak = np.maximum(peak, np.abs(mixes).max(axis=1))
            for file, mix in zip((mid, side), mixes, strict=True):
                file.write(np.rint(mix * 32768).astype("<i2").tobytes())
    if energy[0] < energy[1] / 10:
        difference.replace(out)
        return count, float(peak[1])
    difference.unlink()
    return count, float(peak[0])


def _loudness(path: Path) -> bytes:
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


class _Decoder:
    def __init__(self, container: InputContainer, origin_s: float | None, start_s: float) -> None:
        self._container = container
        self.origin_s = origin_s
        self._start_s = start_s
        stream = sound_stream(container)
        assert stream is not None, "probing found sound here"
        self._stream = stream
        self.promised_s = promised_s(stream)
        self.tracks = sum(each.codec_context is not None for each in container.streams.audio)
        self.damaged = 0

    def blocks(self) -> Iterator[tuple[int, Samples]]:
        """Blocks of one or two channels at 16 kHz, each with the position of its first sample."""
        resampler, shape, position, due_s = None, None, 0, 0.0
        for frame in self._frames():
            time_s = due_s if frame.time is None else frame.time - (self.origin_s or 0)
            late_s = time_s - due_s
            jumped = shape is None or MIN_GAP_S < late_s < longest_gap_s(self._container)
            if jumped or shape != _shape(frame):
                for block in _resample(resampler, None):
                    yield position, block
                    position += block.shape[1]
                if frame.sample_rate not in _RATES:
                    raise MediaError(f"The audio is damaged: it claims {frame.sample_rate} Hz.")
                # FFmpeg's downmix keeps a centre channel, where the speech is.
                layout = "mono" if frame.layout.nb_channels == 1 else "stereo"
                resampler = av.AudioResampler("fltp", layout, SAMPLE_RATE, frame_size=SAMPLE_RATE)
                shape = _shape(frame)
                if jumped:
                    position, due_s = round(time_s * SAMPLE_RATE), time_s
            due_s += frame.samples / frame.sample_rate
            frame.pts = None
            for block in _resample(resampler, frame):
                yield position, block
                position += block.shape[1]
        for block in _resample(resampler, None):
            yield position, block
            position += block.shape[1]

    def _frames(self) -> Iterator[av.AudioFrame]:
        for packet in packets(self._container, self._stream):
            if self.origin_s is not None and packet.pts is not None:
                ends_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                if ends_s - self.origin_s < self._start_s - _PRE_ROLL_S:
                    continue
            try:
                frames = self._stream.decode(packet)
            except MemoryError:
                raise
            except av.FFmpegError:
                self.damaged += 1
                continue
            if self.origin_s is None and frames:
                self.origin_s = frames[0].time or 0.0
            yield from frames


def _shape(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _resample(resampler: av.AudioResampler | None, frame: av.AudioFrame | None) -> list[Samples]:
    frames = resampler.resample(frame) if resampler else []
    return [np.asarray(each.to_ndarray(), np.float32) for each in frames]


def _window(
    blocks: Iterator[tuple[int, Samples]], first: int, last: int | None
) -> Iterator[Samples]:
    """The samples from `first` to `last`, with silence wherever the file has a gap."""
    due = first
    for position, block in blocks:
        end = position + block.shape[1] if last is None else min(position + block.shape[1], last)
        while due < min(position, end):
            silence = min(min(position, end) - due, SAMPLE_RATE)
            yield np.zeros((1, silence), np.float32)
            due += silence
        if due < end:
            yield block[:, due - position : end - position]
            due = end
        if due == last:
            return
