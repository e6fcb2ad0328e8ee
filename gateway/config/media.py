"""The settings under `media`: sampling, limits, downloads, the cache and the workers."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyNetwork,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from gateway.config.fields import MIB, ExistingFolder, Folder, Name, require_extra
from gateway.core.options import ScanMode
from gateway.core.s3_urls import split_url
from gateway.core.validation import StrictModel

MAX_SCAN_FRAMES = 16_384
VideoDecoder = Literal["pyav", "decord", "nvdec"]


class NvdecSettings(StrictModel):
    """Which GPU decodes video with `decoder: nvdec`, and how much of its memory that may take."""

    gpu: NonNegativeInt = 0
    """The GPU's number, among those that `CUDA_VISIBLE_DEVICES` leaves."""

    workers: PositiveInt = 2
    """Videos that the GPU decodes at once, each in a process that holds [GPU
    memory](nvdec.md#gpu-memory). Each of `server.workers` has this many.
    """

    max_pixels: Annotated[int, Field(gt=0, le=8192 * 8192)] = 4096 * 2304
    """The largest frame that the GPU decodes, which bounds a worker's GPU memory. Larger ones are
    decoded in software.
    """


class VideoSettings(StrictModel):
    """How videos are sampled and decoded."""

    fps: PositiveFloat = 2
    """Frames a second, when the client does not say."""

    max_fps: PositiveFloat = 30
    """The highest frame rate that a client may ask for."""

    max_frames: PositiveInt = 256
    """The most frames from one video."""

    max_scan_frames: Annotated[int, Field(gt=0, le=MAX_SCAN_FRAMES)] | None = None
    """The samples of a sparse scan, up to 16,384. More finds briefer events in long, busy videos,
    for more CPU.

    Default: `max_frames`.
    """

    scan: ScanMode = "auto"
    """How a long video is [scanned](long-video.md#scans), when the client does not say: `auto`,
    `sparse` or `full`.
    """

    max_scan_pixels: PositiveInt = 600_000_000_000
    """The most pixels that one dense scan may decode. Past it, samples are further apart, with a
    note. An hour of 1080p at 30 fps has 224 billion.
    """

    prune: bool = True
    """Drop [still frames](media.md#pruning), when the client does not say."""

    soundtrack: bool = True
    """Send a video's sound, when the client does not say."""

    sampling: Literal["fast", "exact"] = "fast"
    """How [frames are sampled](media.md#video): `fast` or `exact`."""

    skip_deblocking: bool = True
    """Decode large, moving H.264 [without its deblocking filter](media.md#deblocking), where the
    frames keep a PSNR of 35 dB. It never applies with `sampling: exact`.
    """

    decoder: VideoDecoder = "pyav"
    """The video decoder: `pyav`, [`nvdec`](nvdec.md) on an NVIDIA GPU, or
    [`decord`](media.md#decord) with the extra `decord`.
    """

    nvdec: NvdecSettings = NvdecSettings()

    @field_validator("decoder")
    @classmethod
    def _is_installed(cls, decoder: VideoDecoder) -> VideoDecoder:
        if decoder == "decord":
            require_extra("decord", "decord")
        return decoder


class SearchSettings(StrictModel):
    """The limits on a search of a long video."""

    max_calls: Annotated[int, Field(ge=3, le=256)] = 12
    """The most model calls of a request that searches, from 3 to 256: one for the spans, one for
    each window and one for the answer. A transcript's calls are not among them, and
    have their own cap, `max_transcript_calls`.
    """

    max_transcript_calls: NonNegativeInt = 600
    """The most model calls that transcribe each searched video, one for each piece of its sound.
    They are cached, so only the first question pays for them. 0 searches with no transcript.
    """

    max_parallel: PositiveInt = 8
    """The most windows of one search that run at once."""

    overview_frames: Annotated[int, Field(ge=2)] = 64
    """The most frames in the overview. A small context gets fewer."""

    window_s: Annotated[float, Field(ge=1, lt=120)] = 115
    """The longest window, from 1 to under 120. It is shorter where a backend cannot hold that much
    at the asked frame rate.
    """


class DocumentSettings(StrictModel):
    """How documents are read and rendered."""

    dpi: Annotated[float, Field(ge=36, le=600)] = 150
    """The resolution of page images at full detail."""

    max_pages: PositiveInt = 2000
    """The most pages from one document."""

    max_text_bytes: PositiveInt = 16 * MIB
    """The largest text file or text layer."""


class SpeechSettings(StrictModel):
    """When and how audio is transcribed."""

    transcribe: bool = True
    """In chat, send [speech that fits no
    backend](transcription.md#speech-that-is-too-long-for-chat) as a transcript.
    """

    segment_s: Annotated[float, Field(ge=2, le=600)] = 30
    """The longest piece that is transcribed at once, from 2 to 600. Omni's encoder reads 30 s at a
    time.
    """

    align: bool = True
    """Find [word times](transcription.md#word-times), if the extra `align` is installed."""

    align_model: Name = "facebook/wav2vec2-base-960h"
    """The CTC model that aligns words: a Hugging Face name, or a folder."""


class ReadingSettings(StrictModel):
    """The limits on reading in parts what fits no backend."""

    max_calls: NonNegativeInt = 1024
    """The most model calls that read one request's scanned pages and parts, with merges and
    retries. A request that needs more is refused before the first. 0 reads nothing in parts.
    """

    max_parallel: PositiveInt = 32
    """The most of those calls that run at once. One backend is given at most 8."""


class CacheSettings(StrictModel):
    """The cache of processed media, in memory and on disk."""

    dir: Folder | None = None
    """The folder of the [cache](media.md#cache). The default follows `XDG_CACHE_HOME`.

    Default: `~/.cache/omni-gateway/media`.
    """

    memory_bytes: NonNegativeInt = 128 * MIB
    """The size of the cache in memory. 0 turns it off."""

    disk_bytes: NonNegativeInt = 4096 * MIB
    """The size of the cache on disk. 0 turns it off. With `store.max_bytes: 0` too, no media
    outlives its request on disk.
    """

    max_idle_s: PositiveFloat = 24 * 3600
    """An entry on disk that is unused for this long is deleted."""


def _bucket_prefix(url: str) -> str:
    split_url(url)
    if "*" in url:
        raise ValueError("write a prefix with no `*`, such as s3://videos/public")
    require_extra("obstore", "s3")
    return url


class FetchSettings(StrictModel):
    """Which URLs a request may name, and the limits on downloading them."""

    enabled: bool = True
    """Download http(s) URLs."""

    allow_networks: list[IPvAnyNetwork] = Field(default_factory=list)
    """Private networks that may be fetched from, such as `[10.1.0.0/16]`."""

    allow_folders: list[ExistingFolder] = Field(default_factory=list)
    """Folders that `file://` URLs may name, such as `[/srv/videos]`. Every client can read all
    media and text in them.
    """

    allow_buckets: list[Annotated[str, AfterValidator(_bucket_prefix)]] = Field(
        default_factory=list
    )
    """Prefixes that [`s3://` URLs](media.md#s3) may name, such as `[s3://videos/public]`, with the
    extra `s3`. Every client can read all media and text under them, but never `store.url`.
    """

    max_bytes: PositiveInt = 16384 * MIB
    """The most that one request's URLs may hold together."""

    timeout_s: PositiveFloat = 900
    """The longest download."""

    silence_s: PositiveFloat = 20
    """The longest wait for a connection, or for more of a download."""


class MediaSettings(StrictModel):
    """Limits on all media, and the pool of workers that decodes it."""

    video: VideoSettings = VideoSettings()
    search: SearchSettings = SearchSettings()
    document: DocumentSettings = DocumentSettings()
    speech: SpeechSettings = SpeechSettings()
    reading: ReadingSettings = ReadingSettings()
    fetch: FetchSettings = FetchSettings()
    cache: CacheSettings = CacheSettings()
    max_pixels: PositiveInt = 150_000_000
    """The largest image or frame."""

    max_duration_s: PositiveFloat = 4 * 3600
    """The longest video, audio or clip of one."""

    workers: PositiveInt | None = None
    """Decoding jobs at once, divided among `server.workers`. A video is shared among the cores of
    idle ones. As many again may run [small jobs](media.md#workers), as many may parse large bodies,
    and one fewer may run dense scans.

    Default: cores, up to 16.
    """

    max_queue: PositiveInt = 256
    """Live requests' jobs that may wait in each of those four lanes. Then the key with the most
    gets a 503.
    """

    timeout_s: PositiveFloat = 300
    """The longest that one job may run. Parsing and reading headers get at most 60."""

    max_worker_bytes: PositiveInt = 4096 * MIB
    """A worker's memory. Enforced on Linux."""
