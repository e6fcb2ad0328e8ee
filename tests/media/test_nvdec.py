"""What NVDEC promises on any machine: its fallback, its check at the start, and its filters."""

from functools import partial

import av
import numpy as np
import pytest

from benchmarks.cost.figures import psnr
from gateway.core.media import Size
from gateway.media import jobs as media_jobs
from gateway.media.colour import HLG, to_srgb
from gateway.media.image import to_jpeg
from gateway.media.nvdec.scaler import GpuScaler, whole
from gateway.media.nvdec.taps import LUMA_WEIGHTS, FramePart, scaling_taps, to_rgb
from gateway.media.video.regions import to_planes
from tests.support.commands import COMMAND, run
from tests.support.false_gpu import on_a_false_gpu
from tests.support.footage import Camera, record
from tests.support.media import card, number_on, part, user, video
from tests.support.serving import free_port
from tests.support.stand_in import StandIn

NO_SUCH_GPU = {"video": {"decoder": "nvdec", "nvdec": {"gpu": 999}}}
ON_GPU = {"video": {"decoder": "nvdec"}}


def sent_numbers(gateway, backend, seconds=2):
    reply = gateway.chat(user(part("video", video(seconds))))
    assert reply.status == 200, reply.data
    assert reply.notes == ""
    return [number_on(picture) for picture in backend.seen[0].pictures]


@pytest.fixture
def false_gpu(monkeypatch, jobs):
    def false_gpu(**faults):
        for name in ("analyse_video", "plan_scan", "scan_segment", "store_scan"):
            job = partial(on_a_false_gpu, getattr(media_jobs, name), faults.get(name))
            job.__name__ = name
            monkeypatch.setattr(f"gateway.media.videos.{name}", job)

    return false_gpu


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("out_of_memory", "out_of_memory"), ("crash", "gpu_error"), ("bug", "gpu_error")],
)
def test_a_job_that_fails_midway_loses_no_frame_and_is_counted(start, false_gpu, fault, reason):
    false_gpu(analyse_video=fault)
    gateway = start(backend := StandIn(), media=ON_GPU)
    assert sent_numbers(gateway, backend) == [0, 5, 10, 15]
    assert gateway.metric("nvdec_fallbacks_total", reason=reason) == 1
    assert gateway.metric("nvdec_jobs_total") == 0


def test_a_gpu_that_has_gone_is_left_alone_for_a_while(start, jobs, monkeypatch):
    monkeypatch.setattr("gateway.media.nvdec.queue.PAUSE_S", 3600)
    gateway = start(backend := StandIn(), media=NO_SUCH_GPU)
    assert sent_numbers(gateway, backend) == [0, 5, 10, 15]
    assert sent_numbers(gateway, backend, seconds=1) == [0, 5]
    assert jobs.count("analyse_video") == 3
    assert gateway.metric("nvdec_fallbacks_total", reason="gpu_error") == 2


def test_a_dense_scan_falls_back_one_job_at_a_time(start, false_gpu, tmp_path):
    false_gpu(scan_segment="decode_error")
    events = record(
        path := tmp_path / "camera.mp4", minutes=1, events=1, camera=Camera((320, 180), 5)
    )
    gateway = start(backend := StandIn(), media={"video": {"decoder": "nvdec", "max_frames": 16}})
    gateway.chat(user(part("video", path.read_bytes())))
    assert events[0].shown_in(backend.seen[0].times)
    segments = gateway.metric("cache_lookups_total", stage="scan")
    assert gateway.metric("nvdec_fallbacks_total", reason="decode_error") == segments > 0
    assert gateway.metric("nvdec_jobs_total") == 3  # the plan, the overview and the stored frames


def test_software_does_not_take_the_gpus_frames_from_the_cache(start, false_gpu, jobs):
    false_gpu()
    for media in (ON_GPU, {}):
        sent_numbers(start(backend := StandIn(), media=media), backend)
    assert jobs.count("analyse_video") == 2


@pytest.fixture
def config(tmp_path):
    path, backends = tmp_path / "config.yaml", [{"url": f"http://127.0.0.1:{free_port()}"}]
    path.write_text(str({"backends": backends, "media": NO_SUCH_GPU}))
    return f"--config={path}"


def test_the_gateway_does_not_start_without_its_gpu(config):
    done = run(COMMAND, "serve", "--port=0", config)
    assert done.returncode
    assert "media.video.decoder: nvdec cannot use GPU 999" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_doctor_finds_a_missing_gpu(config):
    done = run(COMMAND, "doctor", config)
    assert done.returncode
    assert "GPU 999 cannot be used" in done.stdout


def test_a_reload_that_asks_for_a_missing_gpu_is_refused(launch, stand_ins):
    _, entries = stand_ins()
    deployed = launch(backends=entries)
    assert not deployed.reload(media=NO_SUCH_GPU)
    assert deployed.said("nvdec cannot use GPU 999")
    assert not deployed.family


def scaled(frame, frame_part, size, kind):
    """Return the three planes that scale.ptx sums from these taps."""
    rows, columns = scaling_taps(frame_part, size, kind)
    planes = []
    for plane, down, across in zip((0, 1, 1), rows, columns, strict=True):
        data = np.frombuffer(frame.planes[plane], np.uint8)
        levels = data[down["offset"][:, :, None, None] + across["offset"]]
        planes.append(np.einsum("iy,iyjx,jx->yx", down["weight"], levels, across["weight"]))
    return np.rint(planes).clip(0, 255)


@pytest.mark.parametrize("size", [Size(64, 36), Size(240, 136)], ids=["down", "up"])
@pytest.mark.parametrize("kind", ["bicubic", "area"])
@pytest.mark.parametrize(("layout", "sample_bytes"), [("nv12", 1), ("p010le", 2)])
def test_the_taps_scale_as_ffmpeg_does(size, kind, layout, sample_bytes):
    frame = av.VideoFrame.from_image(card(192, 108, 341)).reformat(format=layout)
    everything = FramePart(0, 0, Size(192, 108), frame.planes[0].line_size, sample_bytes)
    luma, *chroma = scaled(frame, everything, size, kind)
    ours = np.concatenate([luma.ravel(), *(plane[::2, ::2].ravel() for plane in chroma)])
    theirs = frame.reformat(*size, "yuv420p", interpolation=kind.upper()).to_ndarray()
    assert psnr(ours, theirs.ravel()) > 50


def test_the_taps_read_nothing_outside_the_part():
    pixels = np.full((96, 64), 255, np.uint8)
    pixels[10:40, 6:36] = pixels[64 + 5 : 64 + 20, 6:36] = 0
    frame = av.VideoFrame.from_ndarray(pixels, "nv12")
    inner = FramePart(6, 10, Size(30, 30), frame.planes[0].line_size, 1)
    assert not scaled(frame, inner, Size(8, 8), "bicubic").any()


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", LUMA_WEIGHTS)
def test_colours_are_converted_as_ffmpeg_does(matrix, full_range):
    planes = np.random.default_rng(0).integers(80, 176, (3, 16, 16), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace, frame.color_range = matrix, 1 + full_range
    mix = to_rgb(matrix, full_range=full_range)
    ours = np.einsum("pyx,pc->yxc", planes, mix[:3, :3]) + mix[3, :3]
    assert np.abs(ours.clip(0, 255) - frame.to_ndarray(format="rgb24")).max() < 1


class StillGpu:
    """Stands for a GPU whose kernel draws a test card. Each fourth byte is left over."""

    def reserve(self, size):
        return 0

    def upload(self, *_):
        pass

    launch = upload

    def download(self, address, array):
        array[..., :3], array[..., 3] = card(array.shape[1], array.shape[0]), 77


@pytest.mark.parametrize("transfer", [1, HLG])
def test_the_gpus_pixels_are_stored_and_compared_as_rgb_would_be(transfer):
    frame, size = av.VideoFrame(64, 48, "nv12"), Size(96, 64)
    ours = GpuScaler(StillGpu()).picture(frame, whole(frame), size, 1)
    ours, plain = (to_srgb(picture, transfer, 1) for picture in (ours, card(*size)))
    assert to_jpeg(ours) == to_jpeg(plain)
    assert (to_planes(ours) == to_planes(plain)).all()
