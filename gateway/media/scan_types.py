"""The results that pass between the jobs that analyse a video."""

from dataclasses import dataclass

from gateway.core.media import StoredFile


@dataclass(frozen=True)
class StoredIndex:
    """The index of a video's packets, in a file."""

    file: StoredFile
    duration_s: float  # infinite for an animation, whose length only decoding shows


@dataclass(frozen=True)
class IndexedVideo:
    file: StoredFile
    index: StoredIndex


@dataclass(frozen=True)
class ScanPlan:
    """The samples of a dense scan. With no segments, a sparse scan is to be made instead."""

    file: StoredFile  # each sample's time and frame
    segments: tuple[tuple[int, int], ...] = ()  # each first and last sample
    interval_ms: int = 0
    offered: int = 0  # how many samples there would be with no limit on work
    overview_frames: int = 0
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ScannedSegment:
    """What one segment of a dense scan found."""

    file: StoredFile  # the samples that changed, with their tiles
    lost: int  # samples that cannot be decoded
