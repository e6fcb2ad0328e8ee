"""Decode a video file once, into its sampled frames and what changes between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.chat.request import Stored
from gateway.config.settings import Decoder
from gateway.errors import MediaError
from gateway.fit.facts import VideoFacts
from gateway.fit.scan import Scan
from gateway.media.container import cut_off_note, too_long
from gateway.media.files import stored
from gateway.media.image import identify
from gateway.media.video import animation
from gateway.media.video.frames import append_frame, telling_groups
from gateway.media.video.pyav_reader import PyavReader
from gateway.media.video.reader import Reader
from gateway.media.video.sampling import choose_samples, grid_for
from gateway.media.video.split import Spare
from gateway.models.base import Family, Size


def analyse_video(
    source: Stored, scan: Scan, decoder: Decoder, max_duration_s: float, spare: Spare, out: Path
) -> VideoFacts:
    with _reader(source.path, scan.family, decoder, spare) as reader, out.open("wb") as file:
        index = reader.index
        grid = grid_for(index, scan)
        if grid.end_ms - grid.start_ms > max_duration_s * 1000:
            raise too_long(max_duration_s)
        wanted = choose_samples(index, grid, exact=scan.exact)
        frames = sorted({sample.frame for sample in wanted})
        spans, size = {}, None
        for frame, picture in reader.pictures(frames, within_ms=min(100, grid.interval_ms / 4)):
            spans[frame], size = append_frame(file, picture), Size(*picture.size)
    if size is None:
        raise MediaError("None of the video's frames can be decoded.")

    samples = [sample for sample in wanted if sample.frame in spans]
    notes = reader.notes + cut_off_note(
        index.duration_ms / 1000, index.promised_ms / 1000, index.cut_off
    )
    if lost := len(wanted) - len(samples):
        notes += (f"{lost} of the sampled frames are damaged or missing.",)
    in_order = tuple(spans[sample.frame] for sample in samples)
    return VideoFacts(
        file=stored(out),
        spans=in_order,
        times_ms=tuple(sample.time_ms for sample in samples),
        interval_ms=grid.interval_ms,
        size=size,
        offered=grid.offered - lost,
        groups=telling_groups(out, in_order, scan.family) if scan.prune else (),
        origin_s=index.origin_s,
        notes=notes,
    )


@contextmanager
def _reader(path: Path, family: Family, decoder: Decoder, spare: Spare) -> Iterator[Reader]:
    if image := identify(path):
        with image:
            if image.format in animation.FORMATS:
                yield animation.AnimationReader(image, family)
            else:
                yield PyavReader(path, family, spare)
    elif decoder == "decord":
        from gateway.media.video.decord_reader import DecordReader

        yield DecordReader(path, family, spare)
    else:
        yield PyavReader(path, family, spare)
