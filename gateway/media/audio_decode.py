"""Decode one audio track of one recording to mono blocks at 16 kHz, each with its position."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from gateway.core.errors import MediaError
from gateway.core.media import SAMPLE_RATE
from gateway.media.container import max_gap_s, packets
from gateway.media.mixing import ChannelMixer, Samples

MIN_GAP_S = 0.1  # smaller jumps in the timestamps are jitter
_PRE_ROLL_S = 1.0  # a decoder needs the packets just before a clip
_VALID_RATES = range(1000, 1_536_001)  # resampling from any other takes minutes
_MIX_SAMPLES = 16_384  # of each channel at a time


class TrackDecoder:
    """Decodes, mixes and resamples an audio stream, and counts damaged packets.

    Positions count from `origin_s` on the stream's own clock, or else from its first sample.
    """

    def __init__(
        self,
        container: InputContainer,
        stream: av.AudioStream,
        mixer: ChannelMixer,
        origin_s: float | None,
    ) -> None:
        self._container = container
        self._stream = stream
        self._mixer = mixer
        self.origin_s = origin_s
        self.first_s: float | None = None  # the time of the first frame decoded
        self.damaged = 0

    def blocks(self, start_s: float) -> Iterator[tuple[int, Samples]]:
        """Yield blocks from a little before `start_s`, each with its first sample's position."""
        converter: _MonoConverter | None = None
        position, expected_s = 0, 0.0
        for frame in self._frames(start_s):
            time_s = expected_s if frame.time is None else frame.time - (self.origin_s or 0)
            late_s = time_s - expected_s
            jumped = converter is None or MIN_GAP_S < late_s < max_gap_s(self._container)
            if converter is None or jumped or converter.sample_format != _sample_format(frame):
                for block in converter.convert(None) if converter else ():
                    yield position, block
                    position += len(block)
                converter = _MonoConverter(frame, self._mixer)
                if jumped:
                    position, expected_s = round(time_s * SAMPLE_RATE), time_s
            expected_s += frame.samples / frame.sample_rate
            frame.pts = None
            for block in converter.convert(frame):
                yield position, block
                position += len(block)
        for block in converter.convert(None) if converter else ():
            yield position, block
            position += len(block)

    def _frames(self, start_s: float) -> Iterator[av.AudioFrame]:
        for packet in packets(self._container, self._stream):
            if self.origin_s is not None and packet.pts is not None:
                ends_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                if ends_s - self.origin_s < start_s - _PRE_ROLL_S:
                    continue
            try:
                frames = self._stream.decode(packet)
            except MemoryError:
                raise
            except av.FFmpegError:
                self.damaged += 1
                continue
            if self.first_s is None and frames:
                self.first_s = frames[0].time or 0.0
            if self.origin_s is None:
                self.origin_s = self.first_s
            yield from frames


class _MonoConverter:
    """Converts frames of one sample format to mono at 16 kHz.

    Mono and stereo are resampled and then mixed. More channels are mixed first, which costs less,
    and FFmpeg resamples at most 64.
    """

    def __init__(self, first: av.AudioFrame, mixer: ChannelMixer) -> None:
        if first.sample_rate not in _VALID_RATES:
            raise MediaError(f"The audio is damaged: it claims {first.sample_rate} Hz.")
        self.sample_format = _sample_format(first)
        self._mixer = mixer
        self._layout = tuple(channel.name for channel in first.layout.channels)
        self._unmixed = av.AudioFifo() if len(self._layout) > 2 else None
        layout = first.layout if len(self._layout) == 2 else "mono"
        self._resampler = av.AudioResampler("fltp", layout, SAMPLE_RATE, frame_size=SAMPLE_RATE)

    def convert(self, frame: av.AudioFrame | None) -> list[Samples]:
        """Return the blocks that are ready. None gives the rest."""
        if self._unmixed is None:
            blocks = map(_to_floats, self._resampler.resample(frame))
            return [self._mixer.mix(block, self._layout, SAMPLE_RATE) for block in blocks]
        if frame is not None:
            self._unmixed.write(frame)
        ready = self._unmixed.read_many(_MIX_SAMPLES, partial=frame is None)
        resampled = [out for each in ready for out in self._resampler.resample(self._mix(each))]
        if frame is None:
            resampled += self._resampler.resample(None)
        return [_to_floats(each)[0] for each in resampled]

    def _mix(self, frame: av.AudioFrame) -> av.AudioFrame:
        samples = self._mixer.mix(_to_floats(frame), self._layout, frame.sample_rate)
        mono = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        mono.sample_rate = frame.sample_rate
        return mono


def _sample_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _to_floats(frame: av.AudioFrame) -> Samples:
    """Return the frame as channels x time, with full scale at 1."""
    form, channels = frame.format, frame.layout.nb_channels
    kind = {"s": "i", "u": "u"}.get(form.name[0], "f")
    count = frame.samples * (1 if form.is_planar else channels)
    dtype = np.dtype(f"{kind}{form.bytes}")
    planes = [np.frombuffer(plane, dtype, count) for plane in frame.planes]  # type: ignore[call-overload]
    rows = planes if form.is_planar else planes[0].reshape(-1, channels).T
    samples = np.array(rows, np.float32, order="C")
    if kind != "f":
        samples *= 2.0 ** (1 - form.bits)
    return samples - 1 if kind == "u" else samples
