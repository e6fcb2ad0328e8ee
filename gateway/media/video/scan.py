"""The jobs of a dense scan: plan it, screen each segment, and store the frames that matter.

A segment keeps no frames, only which tiles changed in which sample. So it needs little memory, and
the choice of frames is made with the whole video in view.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from gateway.media.files import hash_file, read_spans
from gateway.media.scan_types import ScannedSegment, ScanPlan
from gateway.media.types import SamplingSpec, Span, VideoInfo
from gateway.media.video.analyse import limited_grid
from gateway.media.video.events import (
    CHANGED_SAMPLE,
    find_events,
    key_frames,
    mostly_still,
    outside_overlays,
    samples_to_store,
    with_context,
    with_few_doubtful,
)
from gateway.media.video.frames import store_frames, stored_changes
from gateway.media.video.index import from_first_sound
from gateway.media.video.ranking import promote, rank_groups, with_few_faint
from gateway.media.video.readers import VideoReader
from gateway.media.video.sampling import grid_for
from gateway.media.video.schedule import (
    SAMPLE,
    Samples,
    overview_frames,
    packets_needed,
    probe_pairs,
    schedule_scan,
    split_scan,
)
from gateway.media.video.screen import NO_TILES, Screened, Tiles, screen_frames

_BUSY_NOTE = "the video is too busy for a dense scan. Set scan: full to have one all the same."
_BUDGET = "this gateway's limit on its work (media.video.max_scan_pixels)"
_SHORTER = "Choose a clip with start_s and end_s."
# Doubtful changes get one packet of decoding for each so many of the video, and at least these.
_DOUBTFUL_SHARE, _MIN_DOUBTFUL_PACKETS = 25, 300
_MAX_PACKETS_FOR_END = 2000  # with one key frame, the last frames would cost another decoding


def plan_scan(
    reader: VideoReader, spec: SamplingSpec, max_duration_s: float, max_pixels: int, out: Path
) -> ScanPlan:
    """Decide whether the video gets a dense scan, and write its samples to `out`."""
    index = from_first_sound(reader.index)
    sparse = limited_grid(index, spec, max_duration_s)
    asked = grid_for(index, replace(spec, max_frames=sys.maxsize))
    out.touch()
    if asked.interval_ms >= sparse.interval_ms:
        return ScanPlan(hash_file(out))
    if spec.scan == "auto":
        pairs = probe_pairs(index, asked)
        if not mostly_still(_changes_within(reader, pairs), len(pairs)):
            return ScanPlan(hash_file(out), notes=(_BUSY_NOTE,))
    schedule = schedule_scan(index, asked, sparse, max_pixels)
    if schedule is None:
        return ScanPlan(hash_file(out), notes=(f"a dense scan would pass {_BUDGET}. {_SHORTER}",))
    schedule.samples.tofile(out)
    notes: tuple[str, ...] = ()
    if schedule.interval_ms > asked.interval_ms:
        every = f"every {schedule.interval_ms / 1000:g} s"
        notes = (
            f"the dense scan took a sample only {every}, to stay within {_BUDGET}. {_SHORTER}",
        )
    return ScanPlan(
        hash_file(out),
        tuple(split_scan(index, schedule)),
        schedule.interval_ms,
        asked.offered,
        overview_frames(index, schedule, spec.max_frames),
        notes,
    )


def _changes_within(reader: VideoReader, pairs: Sequence[tuple[int, int]]) -> Iterator[Tiles]:
    """Yield the tiles that differ within each pair of frames, decoding only as it is asked."""
    distinct = [(first, second) for first, second in pairs if first != second]
    yield from [NO_TILES] * (len(pairs) - len(distinct))
    if not distinct:
        return
    for first, second in pairwise(reader.in_order(list(chain(*distinct)), deblock=False)):
        if (first[0], second[0]) in distinct:
            _, screened = screen_frames([first, second])
            yield screened.tiles


def scan_segment(
    reader: VideoReader, plan_file: Path, segment: tuple[int, int], out: Path
) -> ScannedSegment:
    """Screen a segment's samples, and write those that changed to `out`."""
    first, last = segment
    samples = np.fromfile(plan_file, SAMPLE, last + 1 - first, offset=first * SAMPLE.itemsize)
    # A frame that stays on screen is the frame of several samples, and can change only the first.
    frames, positions, counts = np.unique(samples["frame"], return_index=True, return_counts=True)
    if first:  # the segment before has counted the sample that they share
        counts[0] -= 1
    found, lost = [], int(counts.sum())
    for frame, tiles, clear, _ in _screen(reader, frames.tolist()):
        at = frames.searchsorted(frame)
        lost -= int(counts[at])
        if tiles.any():
            found.append((first + positions[at], np.packbits(tiles), np.packbits(clear)))
    np.array(found, CHANGED_SAMPLE).tofile(out)
    return ScannedSegment(hash_file(out), lost)


def _screen(reader: VideoReader, frames: list[int]) -> Iterator[Screened]:
    """Screen the frames without deblocking them, for as long as that leaves little noise."""
    last = frames[0]
    for screened in screen_frames(reader.in_order(frames, deblock=False)):
        if screened.noisy:
            rest = reader.in_order(frames[frames.index(last) :], deblock=True)
            yield from islice(screen_frames(rest), 1, None)
            return
        last = screened.frame
        yield screened


def store_scan(
    reader: VideoReader,
    spec: SamplingSpec,
    plan: ScanPlan,
    segments: Sequence[ScannedSegment],
    overview: VideoInfo,
    out: Path,
) -> VideoInfo:
    """Write the overview and the frames that the scan points at to `out`, and rank them."""
    samples = np.fromfile(plan.file.path, SAMPLE)
    found = (np.fromfile(segment.file.path, CHANGED_SAMPLE) for segment in segments)
    changed = np.concatenate([outside_overlays(f, overview.overlays, overview.size) for f in found])
    costs, frames = packets_needed(reader.index, samples), int(np.ptp(samples["frame"]))
    changed = with_few_doubtful(
        changed, costs, max(_MIN_DOUBTFUL_PACKETS, frames // _DOUBTFUL_SHARE)
    )
    events = find_events(changed, samples["time_ms"], spec.max_frames // 2)
    numbers, width = changed["sample"], spec.family.frames_fused
    # The overview stops short of the end, and the model must see how long the last scene lasts.
    last = range(len(samples))[-width:] if costs[-1] <= _MAX_PACKETS_FOR_END else ()
    # The first frame sets the size of all, as it did for the overview.
    chosen = sorted({0, *samples_to_store(numbers, events, costs, spec.max_frames), *last})
    stored = _store(reader, samples[chosen], overview, out)
    times_ms, spans = tuple(stored), tuple(stored.values())

    changes = list(stored_changes(out, spans, overview.overlays))
    ranked = rank_groups(with_context(changes, times_ms), len(spans), width, times_ms)
    keys = key_frames(events, changes, times_ms, overview.times_ms, plan.interval_ms)
    groups = with_few_faint(promote(ranked, keys), changes)
    lost = sum(segment.lost for segment in segments)
    unstored = max(0, len(samples) - lost - len(spans))
    unstored_changed = min(unstored, len(np.setdiff1d(numbers, chosen)))
    notes = overview.notes + tuple(note for note in reader.notes if note not in overview.notes)
    if faint := len(ranked) - len(groups):
        notes += (f"the {faint} least of its faint changes count as still. A clip keeps more.",)
    if lost:
        notes += (f"{lost} of the scanned frames are damaged or missing.",)
    return replace(
        overview,
        file=hash_file(out),
        spans=spans,
        times_ms=times_ms,
        interval_ms=plan.interval_ms,
        offered=plan.offered - lost,
        groups=groups,
        notes=notes,
        unstored_still=unstored - unstored_changed,
        unstored_changed=unstored_changed,
    )


def _store(
    reader: VideoReader, samples: Samples, overview: VideoInfo, out: Path
) -> dict[int, Span]:
    """Write the samples' frames and the overview's to `out`. Return their spans, in time order."""
    frames = np.unique(samples["frame"]).tolist()
    spans, _ = store_frames(reader.pictures(frames, within_ms=100), out)
    stored = {time_ms: spans[frame] for time_ms, frame in samples.tolist() if frame in spans}
    with out.open("ab") as file:
        jpegs = read_spans(overview.file.path, overview.spans)
        for time_ms, jpeg in zip(overview.times_ms, jpegs, strict=True):
            if time_ms not in stored:
                stored[time_ms] = file.tell(), file.write(jpeg)
    return dict(sorted(stored.items()))
