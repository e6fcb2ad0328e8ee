"""Decode a video file or a JPEG sequence once, into its sampled frames and their changes."""

import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import Image

from gateway.core.errors import EmptyClipError, MediaError
from gateway.core.media import Size, StoredFile
from gateway.core.request import SequenceClock
from gateway.families.base import Family
from gateway.media.container import duration_limit_error, truncation_note
from gateway.media.files import hash_file, read_spans
from gateway.media.image import check_size, identify, upright_size
from gateway.media.timestamps import spread
from gateway.media.types import SamplingSpec, VideoInfo
from gateway.media.video.bursts import Burst, sequence_bursts, video_bursts
from gateway.media.video.frames import read_frames, store_frames, stored_changes
from gateway.media.video.index import PacketIndex, from_first_sound
from gateway.media.video.overlays import learn_overlays, overlay_notes
from gateway.media.video.picture import frame_size, image_frame
from gateway.media.video.ranking import rank_groups
from gateway.media.video.readers import (
    Pictures,
    VideoReader,
)
from gateway.media.video.regions import to_planes
from gateway.media.video.sampling import SamplingGrid, choose_samples, grid_for

_MAX_TIME_MS = 2**31 - 1


def analyse_video(
    reader: VideoReader,
    spec: SamplingSpec,
    max_duration_s: float,
    out: Path,
    *,
    overview: bool = False,
) -> VideoInfo:
    """Sample a video file, write the frames to `out`, and rank their changes for pruning.

    The `overview` of a dense scan is not ranked, since the scan will add to its frames.
    """
    index = from_first_sound(reader.index)
    grid = limited_grid(index, spec, max_duration_s)
    wanted = choose_samples(index, grid, exact=spec.exact)
    frames = sorted({sample.frame for sample in wanted})
    pictures = reader.pictures(frames, within_ms=min(100, grid.interval_ms / 4))
    spans, size = store_frames(pictures, out)
    if size is None:
        raise MediaError("None of the video's frames can be decoded.")
    samples = [sample for sample in wanted if sample.frame in spans]
    notes = reader.notes + _index_notes(index, spec)
    lost = len(wanted) - len(samples)
    if lost and not overview:  # the scan counts its own
        notes += (f"{lost} of the sampled frames are damaged or missing.",)
    info = VideoInfo(
        file=hash_file(out),
        spans=tuple(spans[sample.frame] for sample in samples),
        times_ms=tuple(sample.time_ms for sample in samples),
        interval_ms=grid.interval_ms,
        size=size,
        offered=grid.offered - lost,
        origin_s=index.origin_s,
        notes=notes,
        duration_ms=round(index.duration_ms),
    )
    if not spec.prune:
        return info
    bursts = (
        _to_burst(shown, reader.pictures(sorted(set(shown.values())), within_ms=0), size)
        for shown in video_bursts(index, grid.start_ms, grid.end_ms)
    )
    # A dense scan would see a cursor blink that these samples miss.
    info = _with_overlays(info, bursts, thorough=overview)
    return info if overview else _with_groups(info, spec.family)


def limited_grid(index: PacketIndex, spec: SamplingSpec, max_duration_s: float) -> SamplingGrid:
    """Return the clip's grid. Refuses a clip that is too long."""
    grid = grid_for(index, spec)
    if grid.end_ms - grid.start_ms > max_duration_s * 1000:
        raise duration_limit_error(max_duration_s)
    return grid


def _index_notes(index: PacketIndex, spec: SamplingSpec) -> tuple[str, ...]:
    notes = truncation_note(index.duration_ms / 1000, index.declared_ms / 1000, index.truncated)
    if index.tracks > 1:
        notes += (f"only the main one of its {index.tracks} video tracks was used.",)
    picture_s = round(index.times_ms[0]) / 1000
    if spec.end_s is not None and spec.end_s <= picture_s:
        notes += (
            f"the picture starts after the clip, at {picture_s:g} s. Its first frame was sent.",
        )
    return notes


def analyse_sequence(
    source: StoredFile, clock: SequenceClock, spec: SamplingSpec, max_pixels: int, out: Path
) -> VideoInfo:
    """Write a client's JPEG sequence to `out`, resized. It keeps its own frames and times."""
    lengths = source.frame_bytes
    times_ms = _sequence_times_ms(len(lengths), clock)
    offered = _select_frames(times_ms, spec)
    kept = [offered[i] for i in spread(len(offered), min(len(offered), spec.max_frames))]

    sources = list(zip(accumulate(lengths, initial=0), lengths, strict=False))

    def pictures(frames: list[int], size: Size | None = None) -> Pictures:
        jpegs = read_spans(source.path, [sources[frame] for frame in frames])
        return _sequence_pictures(zip(frames, jpegs, strict=True), spec.family, max_pixels, size)

    stored, size = store_frames(pictures(kept), out)
    spans = [stored[frame] for frame in kept]
    assert size is not None, "at least one frame is selected"
    times = tuple(times_ms[frame] for frame in kept)
    interval_ms = max(1, round((times[-1] - times[0]) / (len(times) - 1))) if times[1:] else 1000
    info = VideoInfo(
        hash_file(out),
        tuple(spans),
        times,
        interval_ms,
        size,
        len(offered),
        duration_ms=times_ms[-1] + interval_ms,
    )
    if not spec.prune:
        return info
    bursts = (
        _to_burst(shown, pictures(list(shown.values()), size), size)
        for shown in sequence_bursts(times_ms, range(kept[0], kept[-1] + 1))
    )
    return _with_groups(_with_overlays(info, bursts), spec.family)


def _sequence_pictures(
    frames: Iterable[tuple[int, bytes]], family: Family, max_pixels: int, size: Size | None
) -> Pictures:
    for frame, data in frames:
        image = identify(io.BytesIO(data))
        if image is None:
            raise MediaError(f"Frame {frame + 1} of the sequence is not an image.")
        check_size(Size(*image.size), max_pixels)
        size = size or frame_size(family, upright_size(image))
        yield frame, image_frame(image, size)


def _sequence_times_ms(count: int, clock: SequenceClock) -> list[int]:
    indices = range(count) if clock.indices is None else clock.indices
    if len(indices) != count:
        raise MediaError(
            f"The sequence has {count} frames, but media_io_kwargs.video.frames_indices "
            f"has {len(indices)}."
        )
    times = [round(index * 1000 / clock.fps) for index in indices]
    if times[-1] > _MAX_TIME_MS:
        raise MediaError(f"The last frame is at {times[-1] / 1000:g} s; check fps and the indices.")
    return times


def _select_frames(times_ms: list[int], spec: SamplingSpec) -> list[int]:
    """Return the frames inside the clip, no denser than an fps that the client asked for."""
    end_ms = math.inf if spec.end_s is None else spec.end_s * 1000
    frames = [f for f, time in enumerate(times_ms) if spec.start_s * 1000 <= time < end_ms]
    if not frames:
        raise EmptyClipError("No frame of the sequence lies between start_s and end_s.")
    if not spec.fps_asked:
        return frames
    first_of_interval = {int(times_ms[f] * spec.fps / 1000): f for f in reversed(frames)}
    return sorted(first_of_interval.values())


def _to_burst(shown: Mapping[float, int], pictures: Pictures, size: Size) -> Burst:
    """Gather the frames that are shown at these times, without any that cannot be decoded."""
    planes = {}
    # These frames are not sent, so a damaged one must not fail the request.
    with suppress(MediaError):
        for frame, picture in pictures:
            if picture.size == size:
                planes[frame] = to_planes(picture)
    times_ms = [time for time, frame in shown.items() if frame in planes]
    return Burst(times_ms, np.array([planes[shown[time]] for time in times_ms], np.uint8))


def _with_overlays(
    info: VideoInfo, bursts: Iterable[Burst], *, thorough: bool = False
) -> VideoInfo:
    def read(samples: Sequence[int]) -> Iterator[Image.Image]:
        return read_frames(info.file.path, [info.spans[sample] for sample in samples])

    overlays = learn_overlays(info.times_ms, read, bursts, thorough=thorough)
    return replace(info, overlays=overlays, notes=info.notes + overlay_notes(overlays, info.size))


def _with_groups(info: VideoInfo, family: Family) -> VideoInfo:
    """Add the groups of frames that show a change outside the overlays.

    It compares the stored JPEGs, which are what the model would see, a few at a time.
    """
    changes = stored_changes(info.file.path, info.spans, info.overlays)
    return replace(info, groups=rank_groups(changes, len(info.spans), family.frames_fused))
