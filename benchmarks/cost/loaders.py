"""Decode videos as other programs do, and print the CPU seconds of each call alone.

Usage: python loaders.py opencv|decord, with a path on each line of the input. It imports nothing
of the project, since `opencv` runs in vLLM's venv.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

FPS, MAX_FRAMES = 2, 256


def opencv() -> Callable[[Path], int]:
    from vllm.multimodal.video import VIDEO_LOADER_REGISTRY

    load = VIDEO_LOADER_REGISTRY.load("opencv").load_bytes
    return lambda path: len(load(path.read_bytes(), num_frames=MAX_FRAMES, fps=FPS)[0])


def decord() -> Callable[[Path], int]:
    from decord import VideoReader

    def load(path: Path) -> int:
        video = VideoReader(str(path), num_threads=1)
        count = min(MAX_FRAMES, round(len(video) / video.get_avg_fps() * FPS))
        return len(video.get_batch([at * len(video) // count for at in range(count)]).asnumpy())

    return load


if __name__ == "__main__":
    load = {"opencv": opencv, "decord": decord}[sys.argv[1]]()
    for line in sys.stdin:
        began = time.process_time()
        frames = load(Path(line.rstrip("\n")))
        print("loaded", frames, time.process_time() - began, flush=True)
