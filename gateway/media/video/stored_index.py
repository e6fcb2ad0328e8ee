"""Index a whole video file once, and keep that in a file which every later job loads."""

import mmap
from array import array
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec

from gateway.core.errors import MediaError
from gateway.media.container import Crop
from gateway.media.joins import FileRange, Recording
from gateway.media.timeline import read_timeline
from gateway.media.video.index import (
    PacketIndex,
    SeekPoint,
    check_frame_count,
    join_indexes,
    read_index,
)


@dataclass(frozen=True)
class IndexedRecording:
    """One recording of a file, and its place on the file's clock."""

    extent: tuple[int, int] | None  # its first byte and its end, unless it is the whole file
    index: PacketIndex
    shift_s: float = 0.0

    def within(self, path: Path) -> Recording:
        return FileRange(path, *self.extent) if self.extent else path


@dataclass(frozen=True)
class FileIndex:
    """The packets of each recording in a file that has a picture."""

    recordings: list[IndexedRecording]
    sound_start_s: float | None = None  # of joined recordings
    notes: tuple[str, ...] = ()

    @property
    def joined(self) -> bool:
        return self.recordings[0].extent is not None

    def on_one_clock(self) -> PacketIndex:
        if not self.joined:
            return self.recordings[0].index
        indexes = [recording.index for recording in self.recordings]
        shifts_s = [recording.shift_s for recording in self.recordings]
        return replace(join_indexes(indexes, shifts_s), sound_start_s=self.sound_start_s)


def index_file(path: Path) -> FileIndex:
    """Read every packet of the file, and decode none."""
    timeline = read_timeline(path)
    first, recordings, count = timeline.recordings[0], [], 0
    if first.recording == path:
        return FileIndex([IndexedRecording(None, read_index(path))])
    for timed in timeline.recordings:
        recording = timed.recording
        assert isinstance(recording, FileRange), "the file holds several"
        if timed.has_picture:
            with suppress(MediaError):
                index = read_index(recording)
                extent = recording.start, recording.end
                recordings.append(IndexedRecording(extent, index, timed.shift_s))
                check_frame_count(count := count + len(index.packets))
    if not recordings:
        raise MediaError("The video has no frames.")
    notes = timeline.notes
    if unseen := len(timeline.recordings) - len(recordings):
        notes += (f"no picture can be decoded in {unseen} of its joined recordings.",)
    return FileIndex(recordings, first.start_s if first.has_sound else None, notes)


def save_index(index: FileIndex, path: Path) -> None:
    path.write_bytes(msgspec.msgpack.encode(index, enc_hook=_to_builtin))


def load_index(path: Path) -> FileIndex:
    """Map the index into memory, so that a job holds only the stretch that it reads."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    fields = msgspec.msgpack.decode(mapped, ext_hook=_to_column)
    recordings = [
        IndexedRecording(
            each["extent"] and tuple(each["extent"]), _packet_index(each["index"]), each["shift_s"]
        )
        for each in fields["recordings"]
    ]
    return FileIndex(recordings, fields["sound_start_s"], tuple(fields["notes"]))


def _to_builtin(value: "array[Any] | Fraction") -> object:
    if isinstance(value, Fraction):
        return value.as_integer_ratio()
    return msgspec.msgpack.Ext(ord(value.typecode), memoryview(value).cast("B"))


def _to_column(code: int, data: memoryview) -> object:
    return data.cast("d") if code == ord("d") else data.cast("i")


def _packet_index(fields: dict[str, Any]) -> PacketIndex:
    aspect, crop = fields["pixel_aspect"], fields["crop"]
    typed: dict[str, Any] = {
        "pixel_aspect": aspect and Fraction(*aspect),
        "crop": crop and Crop(*crop),
        "seek_points": [SeekPoint(*point) for point in fields["seek_points"]],
    }
    return PacketIndex(**fields | typed)
