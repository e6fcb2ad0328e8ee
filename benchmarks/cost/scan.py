"""The dense scan of a long recording: the events that it finds, its CPU, and its memory."""

import math
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import by_id, chat_body, cost_of
from benchmarks.cost.clips import LONG, unseen
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, OMNI, RunningServer, gateway, program
from benchmarks.cost.video import loader, video_body
from tests.support.footage import Camera, Event, record

MAX_FRAMES, EVENTS = 128, 4
BACKEND = OMNI | {"max_frames": MAX_FRAMES}
OPENCV, SPARSE = "vLLM's OpenCV loader", "scan: sparse"


def cameras(run: int) -> list[Camera]:
    """Return each group length at each rate control. The next run gives the others the clock."""
    return [
        Camera((1280, 720), 15, key_every_s, constant_rate, clock=(at + at // 2 + run) % 2 == 1)
        for at, (key_every_s, constant_rate) in enumerate(product((2, 10, 1), (False, True)))
    ]


async def scan(bench: Bench) -> list[Figure]:
    cpu = Figure("An hour from a fixed camera, upload and first question", "CPU s")
    ratio = Figure("The same, over the loader's on the same file", "ratio")
    again = Figure("A follow-up on it", "CPU ms")
    frames = Figure("Frames sent", "count")
    shown = {GATEWAY: 0, SPARSE: 0}
    # Six cameras already give a median and a range, and take a quarter of an hour.
    rounds = range(math.ceil(bench.runs / 3))
    cases = [camera for run in rounds for camera in cameras(run)[: bench.scaled(6)]]
    with (
        gateway(bench.backend.url, BACKEND) as dense,
        gateway(bench.backend.url, BACKEND, video={"scan": "sparse"}) as sparse,
        loader(program("VLLM_VENV", "python"), "opencv") as opencv,
    ):
        for seed, camera in enumerate(cases, 1):
            with _recording(60 * bench.scale, camera, seed) as (path, events):
                for name, server in ((GATEWAY, dense), (SPARSE, sparse)):
                    cost, file_id = await cost_of(server, _upload_and_ask(bench, server, path))
                    cpu.add(name, cost.cpu_s)
                    body = chat_body(by_id(file_id), text="And then?")
                    cost, _ = await cost_of(server, bench.driver.ask(server, body))
                    again.add(name, cost.cpu_s * 1e3)
                    times_s = (await bench.driver.plan(server, body))["media"][0]["timestamps_s"]
                    await bench.driver.delete(server, file_id)
                    frames.add(name, len(times_s))
                    missed = [event for event in events if not event.shown_in(times_s)]
                    shown[name] += len(events) - len(missed)
                    if missed and server is dense:
                        print(f"Missed with seed {seed}: {missed}", file=sys.stderr)
                cpu.add(OPENCV, opencv(path)[1])
            ratio.add(GATEWAY, cpu.own[-1] / cpu.runs[OPENCV][-1])
            print(f"Seed {seed}, {camera}: {ratio.own[-1]:.2f}x the loader", file=sys.stderr)
    work = f"Events in at most {MAX_FRAMES} frames"
    counts = [
        Figure(f"{work} ({name})", f"of {EVENTS * len(cases)}", runs={name: [count]})
        for name, count in shown.items()
    ]
    return [*counts, frames, cpu, ratio, again]


async def scan_busy(bench: Bench) -> list[Figure]:
    figure = Figure("Long clip, which is busy, with scan: auto", "CPU s")
    clip = bench.clips.path(LONG).read_bytes()
    with gateway(bench.backend.url, workers=1) as server:
        for run in range(1 + bench.runs):
            for name, mode in ((GATEWAY, "auto"), (SPARSE, "sparse")):
                body = video_body(unseen(clip), gateway={"video": {"scan": mode}})
                cost, _ = await cost_of(server, bench.driver.ask(server, body))
                if run:  # the first starts the workers
                    figure.add(name, cost.cpu_s)
    return [figure]


async def scan_memory(bench: Bench) -> list[Figure]:
    """Runs once, at 360p: that is quicker, and growth is then a larger share of the peak."""
    worker = Figure("Ten hours from a fixed camera, largest worker", "peak MB")
    own = Figure("The same upload, server process", "peak MB")
    shown = Figure("The same upload, events shown", f"of {EVENTS}")
    for name, hours in ((GATEWAY, 10), ("one hour", 1)):
        with (
            _recording(60 * hours * bench.scale, Camera(), seed=1) as (path, events),
            gateway(bench.backend.url, BACKEND, max_duration_s=11 * 3600) as server,
        ):
            body = chat_body(by_id(await _upload_and_ask(bench, server, path)))
            server_mb, *workers_mb = server.tree.peaks_mb()
            times_s = (await bench.driver.plan(server, body))["media"][0]["timestamps_s"]
        worker.add(name, max(workers_mb))
        own.add(name, server_mb)
        if name == GATEWAY:  # memory would be flat too if the scan had given up
            shown.add(name, sum(event.shown_in(times_s) for event in events))
    return [worker, own, shown]


@contextmanager
def _recording(minutes: float, camera: Camera, seed: int) -> Iterator[tuple[Path, list[Event]]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "camera.mp4")
        yield path, record(path, minutes=minutes, events=EVENTS, seed=seed, camera=camera)


async def _upload_and_ask(bench: Bench, server: RunningServer, path: Path) -> str:
    file_id = await bench.driver.upload(server, path)
    await bench.driver.ask(server, chat_body(by_id(file_id), text="What happens?"))
    return file_id
