"""Decode audio to 16 kHz mono PCM in constant memory, and write it as WAV.

A soundtrack stays on its video's clock: gaps in the timestamps become silence.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from gateway.core.errors import EmptyClipError, MediaError
from gateway.core.media import SAMPLE_RATE, StoredFile
from gateway.core.options import Clip
from gateway.media.container import (
    audio_stream,
    capture_hints,
    declared_duration_s,
    duration_limit_error,
    max_gap_s,
    open_media,
    packets,
    truncation_note,
)
from gateway.media.files import hash_file, read_spans
from gateway.media.types import LOUDNESS_HOP, AudioInfo, AudioSpec

Samples = NDArray[np.float32]  # channels x time

SILENT_PEAK = 0.001  # -60 dBFS
MIN_GAP_S = 0.1  # smaller jumps in the timestamps are jitter
_PRE_ROLL_S = 1.0  # a decoder needs the packets just before a clip
_VALID_RATES = range(1000, 1_536_001)  # resampling from any other takes minutes
_PAUSE_HOPS = 5  # a quarter of a second: shorter gaps occur inside words
_TAG = re.compile(rb"\0?(?:ID3|TAG|APETAGEX)")
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")


def analyse_audio(
    source: StoredFile, clip: Clip, origin_s: float | None, max_duration_s: float, out: Path
) -> AudioInfo:
    """Decode the clip to raw 16-bit PCM at `out`, and measure its loudness.

    For a soundtrack, `origin_s` is the file's own time of the first video frame.
    """
    first = round(clip.start_s * SAMPLE_RATE)
    last = None if clip.end_s is None else round(clip.end_s * SAMPLE_RATE)
    ignore_length = understates_length(source.path)
    with (
        capture_hints() as hints,
        open_media(source.path, ignore_length=ignore_length) as container,
    ):
        decoder = _AudioDecoder(container, origin_s, clip.start_s)
        count, peak = _write_mono(_clip_blocks(decoder.blocks(), first, last), out, max_duration_s)
    if not count and origin_s is None:
        if first:
            raise EmptyClipError(f"start_s is {clip.start_s:g}, but the audio ends before that.")
        raise MediaError("The file holds no audio that can be decoded.")
    notes: tuple[str, ...] = ()
    if origin_s is None and first + count != last:
        declared_s = 0 if hints.length_guessed else decoder.declared_s
        notes += truncation_note((first + count) / SAMPLE_RATE, declared_s, hints.ended_early)
    if decoder.damaged:
        notes += (f"{decoder.damaged} damaged audio packets were skipped.",)
    if decoder.tracks > 1:
        notes += (f"only the default of its {decoder.tracks} audio tracks was used.",)
    silent = peak < SILENT_PEAK
    return AudioInfo(hash_file(out), count, silent, _loudness(out), notes, decoder.origin_s or 0)


def to_wav(spec: AudioSpec) -> bytes:
    """Return the samples as a WAV file. A lossy codec's padding would change the token count."""
    import soundfile  # here, since the server imports this module and only workers run it

    (pcm,) = read_spans(spec.file.path, [(2 * spec.first, 2 * spec.samples)])
    out = io.BytesIO()
    soundfile.write(out, np.frombuffer(pcm, "<i2"), SAMPLE_RATE, "PCM_16", format="WAV")
    return out.getvalue()


def understates_length(path: Path) -> bool:
    """Return True for a WAV that holds samples beyond the length in its header.

    A recorder that is interrupted leaves a stale length, and both libsndfile and FFmpeg stop
    there without an error. So look at what follows that point: metadata, or more samples.
    """
    with path.open("rb") as file:
        if file.read(4) != b"RIFF":
            return False
        with open_media(path) as container:
            stream = audio_stream(container) if container.format.name == "wav" else None
            first = next(packets(container, stream), None) if stream else None
        if first is None or not first.pos:
            return False
        file.seek(first.pos - 4)  # the length stands just before the first sample
        end = file.seek(first.pos + int.from_bytes(file.read(4), "little"))
        tail, bytes_left = file.read(16), path.stat().st_size - end
    return bytes_left > len(tail) and not _is_metadata(tail, bytes_left)


def _is_metadata(tail: bytes, bytes_left: int) -> bool:
    """Return True if `tail` starts a tag, or a RIFF chunk that fits in the rest of the file."""
    # Writers disagree on the padding byte after an odd length.
    return bool(_TAG.match(tail)) or any(
        _CHUNK_NAME.match(header) and int.from_bytes(header[4:], "little") <= bytes_left
        for header in (tail[:8], tail[1:9])
    )


def _write_mono(blocks: Iterator[Samples], out: Path, max_duration_s: float) -> tuple[int, float]:
    """Write the blocks to `out` as mono PCM. Return the number of samples and their peak."""
    # Two channels in opposite phase cancel when summed, so keep their difference as well.
    difference = out.with_suffix(".side")
    energy, peak, count = np.zeros(2), np.zeros(2), 0
    with out.open("wb") as mid, difference.open("wb") as side:
        for block in blocks:
            count += block.shape[1]
            if count > max_duration_s * SAMPLE_RATE:
                raise duration_limit_error(max_duration_s)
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


class _AudioDecoder:
    """Decodes and resamples the default audio stream, and counts damaged packets."""

    def __init__(self, container: InputContainer, origin_s: float | None, start_s: float) -> None:
        self._container = container
        self.origin_s = origin_s
        self._start_s = start_s
        stream = audio_stream(container)
        assert stream is not None, "probing found sound here"
        self._stream = stream
        self.declared_s = declared_duration_s(stream)
        self.tracks = sum(each.codec_context is not None for each in container.streams.audio)
        self.damaged = 0

    def blocks(self) -> Iterator[tuple[int, Samples]]:
        """Yield mono or stereo blocks at 16 kHz, each with the position of its first sample."""
        resampler, sample_format, position, expected_s = None, None, 0, 0.0
        for frame in self._frames():
            time_s = expected_s if frame.time is None else frame.time - (self.origin_s or 0)
            late_s = time_s - expected_s
            jumped = sample_format is None or MIN_GAP_S < late_s < max_gap_s(self._container)
            if jumped or sample_format != _sample_format(frame):
                for block in _resample(resampler, None):
                    yield position, block
                    position += block.shape[1]
                if frame.sample_rate not in _VALID_RATES:
                    raise MediaError(f"The audio is damaged: it claims {frame.sample_rate} Hz.")
                # FFmpeg's downmix keeps a centre channel, where the speech is.
                layout = "mono" if frame.layout.nb_channels == 1 else "stereo"
                resampler = av.AudioResampler("fltp", layout, SAMPLE_RATE, frame_size=SAMPLE_RATE)
                sample_format = _sample_format(frame)
                if jumped:
                    position, expected_s = round(time_s * SAMPLE_RATE), time_s
            expected_s += frame.samples / frame.sample_rate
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


def _sample_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _resample(resampler: av.AudioResampler | None, frame: av.AudioFrame | None) -> list[Samples]:
    frames = resampler.resample(frame) if resampler else []
    return [np.asarray(each.to_ndarray(), np.float32) for each in frames]


def _clip_blocks(
    blocks: Iterator[tuple[int, Samples]], first: int, last: int | None
) -> Iterator[Samples]:
    """Yield the samples from `first` to `last`, with silence wherever the file has a gap."""
    next_sample = first
    for position, block in blocks:
        end = position + block.shape[1] if last is None else min(position + block.shape[1], last)
        while next_sample < min(position, end):
            silence = min(min(position, end) - next_sample, SAMPLE_RATE)
            yield np.zeros((1, silence), np.float32)
            next_sample += silence
        if next_sample < end:
            yield block[:, next_sample - position : end - position]
            next_sample = end
        if next_sample == last:
            return
