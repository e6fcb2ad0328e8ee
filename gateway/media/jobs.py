"""The jobs that decode media in a worker. Each one's name is its stage in the cache.

Each imports its codec when it runs. The server only names the jobs, so it starts sooner and stays
smaller without NumPy, FFmpeg and PDFium, and a worker loads only what its files need.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.config.media import DocumentSettings, NvdecSettings, VideoDecoder
from gateway.core.media import MediaKind, StoredFile
from gateway.core.options import Clip, PageRanges
from gateway.core.request import SequenceClock
from gateway.families.base import Family
from gateway.media.scan_types import IndexedVideo, ScannedSegment, ScanPlan, StoredIndex
from gateway.media.types import (
    AudioInfo,
    AudioSpec,
    DecodeBudget,
    DocumentInfo,
    ImageSpec,
    PageCount,
    Passage,
    ProbeResult,
    SamplingSpec,
    Span,
    TextInfo,
    Thumbnail,
    VideoInfo,
    VideoSpec,
)

if TYPE_CHECKING:
    from gateway.media.video.readers import VideoReader

ONE_CORE = DecodeBudget()
Decoder = VideoDecoder | NvdecSettings  # the name of one in software, or the GPU to use


def probe(
    file: StoredFile,
    declared: MediaKind | None,
    may_be_text: bool,
    max_pixels: int,
    office_suffix: str = "",
) -> ProbeResult:
    from gateway.media.probe import probe

    return probe(file, declared, may_be_text, max_pixels, office_suffix)


def analyse_video(
    decoder: Decoder,
    video: IndexedVideo,
    sampling: SamplingSpec,
    max_duration_s: float,
    overview: bool,
    budget: DecodeBudget,
    out: Path,
) -> VideoInfo:
    from gateway.media.video.analyse import analyse_video

    # An overview's frames are compared with those of a dense scan, which are deblocked.
    skip = sampling.skip_deblocking and not (sampling.exact or overview)
    with _open(video, sampling.family, decoder, budget, skip_deblocking=skip) as reader:
        return analyse_video(reader, sampling, max_duration_s, out, overview=overview)


def index_video(file: StoredFile, out: Path) -> StoredIndex:
    from gateway.media.video.readers import store_index

    return store_index(file.path, out)


def plan_scan(
    decoder: Decoder,
    video: IndexedVideo,
    sampling: SamplingSpec,
    max_duration_s: float,
    max_pixels: int,
    out: Path,
) -> ScanPlan:
    from gateway.media.video.scan import plan_scan

    with _open(video, sampling.family, decoder) as reader:
        return plan_scan(reader, sampling, max_duration_s, max_pixels, out)


def scan_segment(
    decoder: Decoder,
    video: IndexedVideo,
    samples: StoredFile,
    segment: tuple[int, int],
    family: Family,
    out: Path,
) -> ScannedSegment:
    from gateway.media.video.scan import scan_segment

    with _open(video, family, decoder) as reader:
        return scan_segment(reader, samples.path, segment, out)


def store_scan(
    decoder: Decoder,
    video: IndexedVideo,
    sampling: SamplingSpec,
    plan: ScanPlan,
    segments: Sequence[ScannedSegment],
    overview: VideoInfo,
    budget: DecodeBudget,
    out: Path,
) -> VideoInfo:
    from gateway.media.video.scan import store_scan

    with _open(video, sampling.family, decoder, budget) as reader:
        return store_scan(reader, sampling, plan, segments, overview, out)


def _open(
    video: IndexedVideo,
    family: Family,
    decoder: Decoder,
    budget: DecodeBudget = ONE_CORE,
    *,
    skip_deblocking: bool = False,
) -> "AbstractContextManager[VideoReader]":
    from gateway.media.video.readers import open_nvdec_reader, open_reader

    if isinstance(decoder, NvdecSettings):
        return open_nvdec_reader(video.file.path, video.index.file.path, family, decoder)
    return open_reader(
        video.file.path,
        video.index.file.path,
        family,
        decoder,
        budget,
        skip_deblocking=skip_deblocking,
    )


def try_nvdec(settings: NvdecSettings) -> str:
    from gateway.media.nvdec.trial import try_nvdec

    return try_nvdec(settings.gpu)


def analyse_sequence(
    file: StoredFile, clock: SequenceClock, sampling: SamplingSpec, max_pixels: int, out: Path
) -> VideoInfo:
    from gateway.media.video.analyse import analyse_sequence

    return analyse_sequence(file, clock, sampling, max_pixels, out)


def analyse_audio(
    file: StoredFile, clip: Clip, origin_s: float | None, max_duration_s: float, out: Path
) -> AudioInfo:
    from gateway.media.audio import analyse_audio

    return analyse_audio(file, clip, origin_s, max_duration_s, out)


def load_aligner(model: str) -> None:
    from gateway.media.align.words import load_model

    load_model(model)


def align_words(
    file: StoredFile, first: int, count: int, words: Sequence[str], model: str, threads: int
) -> list[tuple[float, float]] | None:
    from gateway.media.align.words import align_words

    return align_words(file, first, count, words, model, threads)


def analyse_text(file: StoredFile, max_bytes: int, out: Path) -> TextInfo:
    from gateway.media.document.text import analyse_text

    return analyse_text(file, max_bytes, out)


def analyse_document(
    file: StoredFile,
    pages: PageRanges | None,
    settings: DocumentSettings,
    max_pixels: int,
    out: Path,
) -> DocumentInfo:
    from gateway.media.document.analyse import analyse_document

    return analyse_document(file, pages, settings, max_pixels, out)


def count_pages(
    file: StoredFile, settings: DocumentSettings, max_pixels: int, out: Path
) -> PageCount:
    from gateway.media.document.analyse import count_pages

    return count_pages(file, settings, max_pixels)


def analyse_page(
    file: StoredFile, number: int, settings: DocumentSettings, max_pixels: int, out: Path
) -> DocumentInfo:
    from gateway.media.document.analyse import analyse_page

    return analyse_page(file, number, settings, max_pixels, out)


def split_text(
    file: StoredFile, spans: Sequence[Span], max_tokens: int, out: Path
) -> list[list[Passage]]:
    from gateway.media.document.passages import split_spans

    return split_spans(file.path, spans, max_tokens)


def render_media(spec: ImageSpec | VideoSpec | AudioSpec, max_pixels: int, out: Path) -> None:
    from gateway.media.render import render_media

    render_media(spec, max_pixels, out)


def draw_thumbnails(video: VideoSpec, out: Path) -> list[Thumbnail]:
    from gateway.media.sheet import draw_thumbnails

    return draw_thumbnails(video, out)
