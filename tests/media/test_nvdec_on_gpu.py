"""NVDEC gives software's frames, or falls back to them. These need an NVIDIA GPU."""

import ctypes
import io
import json
import subprocess
import sys
from contextlib import contextmanager
from fractions import Fraction
from functools import cache, partial

import av
import numpy as np
import psutil
import pytest

from benchmarks.cost.figures import psnr
from gateway.config.media import MediaSettings
from gateway.core.errors import NvdecError
from gateway.media.nvdec.check import try_gpu
from tests.support import awkward, tracks
from tests.support.footage import Camera, record
from tests.support.media import card, number_on, part, user, video
from tests.support.stand_in import StandIn

LEAST_DB = 33  # after JPEG, on the hard edges of a test card
SIZE = (480, 270)  # the hardware refuses small frames
clip = partial(video, 2, size=SIZE)
HEVC, AV1 = {"codec": "libx265"}, {"codec": "libsvtav1"}
VP9 = {"codec": "libvpx-vp9", "container": "webm"}
TEN_BITS = {"pix_fmt": "yuv420p10le"}
EXACT = {"sampling": "exact"}


@pytest.fixture(scope="module", autouse=True)
def _needs_gpu():
    try:
        ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        pytest.skip("NVIDIA's driver is not installed")
    try:
        try_gpu(MediaSettings())
    except NvdecError as error:
        if "cuInit" not in str(error):
            raise
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    """One test's failure must not keep the next from the GPU."""
    monkeypatch.setattr("gateway.media.nvdec.queue.PAUSE_S", 0)


# Byte 24 of the driver's answer says whether it decodes codec 11, in 4:2:0.
_ASK_FOR_AV1 = """
import ctypes
from gateway.media.nvdec.cuda import open_gpu
open_gpu(0)
caps = (ctypes.c_int * 32)(11, 1)
assert ctypes.CDLL("libnvcuvid.so.1").cuvidGetDecoderCaps(caps) == 0
print(bytes(caps)[24])
"""


@cache
def has_av1():
    return bool(int(subprocess.check_output([sys.executable, "-c", _ASK_FOR_AV1])))


def skip_if_unable(name):
    if "AV1" in name and not has_av1():
        pytest.skip("this GPU has no AV1 decoder")


class Served:
    """A gateway, with what its backend was sent."""

    def __init__(self, start, **video_settings):
        self.backend = StandIn()
        media = {"video": EXACT | video_settings, "cache": {"memory_bytes": 0, "disk_bytes": 0}}
        self.gateway = start(self.backend, media=media)

    def send(self, data, **options):
        reply = self.gateway.chat(user(part("video", data)), gateway={"video": options})
        assert reply.status == 200, reply.data
        return self.backend.seen[0], reply.notes

    def fallbacks(self, **labels):
        return self.gateway.metric("nvdec_fallbacks_total", **labels)


@pytest.fixture(scope="module")
def gpu(module_start):
    return Served(module_start, decoder="nvdec")


@pytest.fixture(scope="module")
def software(module_start):
    return Served(module_start)


def hdr(transfer, encoder):
    signal = awkward.hdr_signal(card(*SIZE), transfer)
    frame = av.VideoFrame.from_ndarray(np.rint(signal * 65535).astype("<u2"), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG")
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as file:
        stream = file.add_stream(encoder, 2, {"bf": "0"})
        (stream.width, stream.height), stream.pix_fmt = SIZE, frame.format.name
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = 9
        codec.color_trc = awkward.TRANSFERS[transfer]
        frame.pts, frame.time_base = 0, Fraction(1, 2)
        file.mux(stream.encode(frame) + stream.encode())
    return out.getvalue()


def resized_midway(**encoding):
    halves = [video(1, size=size, **encoding) for size in (SIZE, (320, 320))]
    return b"".join(halves)


def x264(settings):
    return {"options": (("x264-params", settings),)}


DECODED = {
    "H.264": clip,
    "B-frames": lambda: clip(fps=30, **x264("keyint=20:bframes=3:b-adapt=0")),
    "open groups": lambda: clip(fps=30, **x264("keyint=16:bframes=3:b-adapt=0:open-gop=1")),
    "HEVC": lambda: clip(fps=30, options=(("g", "17"),), **HEVC),
    "HEVC in 10 bits": lambda: clip(**HEVC, **TEN_BITS),
    "HEVC in HLG": lambda: hdr("hlg", "libx265"),
    "HEVC in PQ": lambda: hdr("pq", "libx265"),
    "VP9": lambda: clip(fps=30, options=(("g", "25"),), **VP9),
    "AV1": lambda: clip(fps=30, options=(("g", "25"),), **AV1),
    "AV1 in 10 bits": lambda: clip(container="webm", **AV1, **TEN_BITS),
    "AV1 in PQ": lambda: hdr("pq", "libsvtav1"),
    "AV1 turned": lambda: clip(rotation=90, **AV1),
    "HEVC turned": lambda: clip(rotation=270, **HEVC),
    "VP9 upside down": lambda: clip(rotation=180, codec="libvpx-vp9"),
    "mirrored": lambda: clip(rotation=90, mirrored=True),
    "BT.601": lambda: clip(matrix="ITU601"),
    "full range": lambda: clip(full_range=True),
    "VP9 in full range": lambda: clip(matrix="ITU601", full_range=True, **VP9),
    "untagged": lambda: clip(matrix="ITU601", tagged=False),
    "untagged 1080p": lambda: video(0.2, size=(1920, 1080), tagged=False),
    "wide pixels": lambda: clip(pixel_aspect=Fraction(2)),
    "MPEG-TS": lambda: clip(container="mpegts", start_s=582),
    "an edit list": lambda: awkward.with_edit_list(video(4, size=SIZE), 1.3),
    "a container's crop": lambda: tracks.cropped_video("mp4", rotation=90),
    "interlaced": awkward.interlaced_video,
    "a change of size": lambda: resized_midway(container="h264", options=(("bf", "0"),)),
    "joined recordings": lambda: clip() + video(1, size=(270, 480), rotation=90, **HEVC),
    "two tracks": lambda: tracks.muxed("mp4", video(0.1), clip()),
}


@pytest.mark.parametrize("name", DECODED)
def test_the_gpu_gives_the_frames_that_software_does(gpu, software, name):
    skip_if_unable(name)
    data, before = DECODED[name](), gpu.fallbacks()
    (ours, our_notes), (theirs, their_notes) = gpu.send(data), software.send(data)
    assert gpu.fallbacks() == before
    assert our_notes == their_notes
    assert ours.times == theirs.times
    pairs = zip(ours.pictures, theirs.pictures, strict=True)
    assert min(psnr(np.asarray(a), np.asarray(b)) for a, b in pairs) >= LEAST_DB


def damaged():
    data = bytearray(clip(options=(("g", "5"),)))
    with av.open(io.BytesIO(data)) as file:
        packet = list(file.demux(video=0))[10]
    data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    return bytes(data)


REFUSED = {
    "MPEG-4": (lambda: clip(codec="mpeg4"), "unsupported"),
    "H.264 in 4:4:4": (lambda: clip(pix_fmt="yuv444p"), "unsupported"),
    "HEVC in 4:4:4": (lambda: clip(pix_fmt="yuv444p", **HEVC), "unsupported"),
    "HEVC in grey": (lambda: clip(pix_fmt="gray", **HEVC), "unsupported"),
    "tiny": (lambda: video(1, size=(32, 16)), "unsupported"),
    "an odd size": (lambda: video(1, size=(481, 271), **VP9), "unsupported"),
    "a codec's crop": (lambda: clip(**x264("crop-rect=64,8,0,0")), "unsupported"),
    "no times": (lambda: clip(container="h264"), "unsupported"),
    "an animation": (lambda: awkward.animation("WEBP"), "unsupported"),
    "transparent": (
        lambda: tracks.transparent_video([tracks.title(90)], "webm", "libvpx-vp9", "yuva420p"),
        "unsupported",
    ),
    "over max_pixels": (lambda: video(0.1, size=(4352, 2304)), "too_large"),
    "damaged midway": (damaged, "decode_error"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_gpu_cannot_decode_goes_to_software(gpu, software, name):
    make, reason = REFUSED[name]
    data, before = make(), gpu.fallbacks(reason=reason)
    (ours, our_notes), (theirs, their_notes) = gpu.send(data), software.send(data)
    assert gpu.fallbacks(reason=reason) > before
    assert ours.data == theirs.data
    assert our_notes == their_notes


def test_av1_falls_back_only_on_a_gpu_that_lacks_it(gpu):
    before = gpu.fallbacks(reason="unsupported")
    seen, _ = gpu.send(clip(**AV1))
    assert [number_on(picture) for picture in seen.pictures] == [0, 5, 10, 15]
    assert gpu.fallbacks(reason="unsupported") - before == (not has_av1())


def test_frames_of_exactly_max_pixels_stay_on_the_gpu(start):
    served = Served(start, decoder="nvdec", nvdec={"max_pixels": 1920 * 1080})
    served.send(video(0.1, size=(1080, 1920)))
    assert served.gateway.metric("nvdec_jobs_total") == 1


# In a process of its own, which keeps CUDA out of the tests' process.
_SCREEN = """
import json, pathlib, sys
from gateway.config.media import NvdecSettings
from gateway.families import FAMILIES
from gateway.media.nvdec.reader import NvdecReader
from gateway.media.video import decode, index, screen
path = pathlib.Path(sys.argv[1])
packets = index.read_index(path)
reader = NvdecReader(path, packets, FAMILIES["generic"], NvdecSettings())
both = reader.in_order([0, 15], deblock=True), decode.decode_in_order(path, packets, [0, 15])
print(json.dumps([list(screen.screen_frames(frames))[1].tiles.tolist() for frames in both]))
"""


@pytest.mark.parametrize(("name", "encoding"), [("H.264", {}), ("AV1", AV1)])
def test_a_scan_finds_a_change_in_the_same_place_when_turned(tmp_path, name, encoding):
    skip_if_unable(name)
    (path := tmp_path / "turned").write_bytes(clip(rotation=90, **encoding))
    script = [sys.executable, "-c", _SCREEN, path]
    ours, theirs = np.array(json.loads(subprocess.check_output(script)))
    assert theirs.any()
    assert (ours & theirs).sum() > 0.8 * (ours | theirs).sum()


def test_a_dense_scan_on_the_gpu_shows_every_event(gpu, tmp_path):
    path, before = tmp_path / "camera.mp4", gpu.fallbacks()
    events = record(path, camera=Camera(clock=True))
    seen, _ = gpu.send(path.read_bytes(), max_frames=32)
    assert gpu.fallbacks() == before
    assert [event for event in events if not event.shown_in(seen.times)] == []


_FILL = """
import ctypes, sys
from gateway.media.nvdec.cuda import open_gpu
open_gpu(0)
driver, size = ctypes.CDLL("libcuda.so.1"), 2**34
while size >= 2**21:
    if driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)):
        size //= 2
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def full_gpu():
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", _FILL], stdin=pipe, stdout=pipe) as filler:
        assert filler.stdout.readline()
        yield


@pytest.mark.parametrize("warm", [False, True], ids=["new worker", "running worker"])
def test_a_full_gpu_falls_back_until_it_has_room(start, warm):
    served = Served(start, decoder="nvdec")
    if warm:
        served.send(clip())
    with full_gpu():
        seen, _ = served.send(clip())
    assert [number_on(picture) for picture in seen.pictures] == [0, 5, 10, 15]
    assert served.fallbacks(reason="out_of_memory") == 1
    served.send(clip())
    assert served.gateway.metric("nvdec_jobs_total") == 1 + warm


def on_gpu(process):
    return any("libcuda" in region.path for region in process.memory_maps())


def test_only_the_allowed_workers_load_cuda(launch, stand_ins, threads):
    _, entries = stand_ins()
    settings = {"workers": 4, "video": {"decoder": "nvdec", "nvdec": {"workers": 2}}}
    deployed = launch(backends=entries, media=settings)
    clips = [user(part("video", clip(fps=fps))) for fps in range(10, 18)]
    assert {reply.status for reply in threads.map(deployed.chat, clips)} == {200}
    server = psutil.Process(deployed.process.pid)
    assert not on_gpu(server)
    assert sum(map(on_gpu, server.children())) == 2
