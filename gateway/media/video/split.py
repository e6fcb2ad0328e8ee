"""Share one video's groups of pictures among cores that would otherwise stand idle."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

from gateway.media.video.index import Index

T = TypeVar("T")
# A part opens the file again and reads up to its start. These keep that to about a twentieth
# of its decoding: it decodes this many packets, and one more for so many in the file.
_LEAST_PACKETS, _PACKETS_READ = 80, 30
_DECODER_BYTES_A_PIXEL, _LEAST_PIXELS = 200, 1280 * 720  # four times 16 reference frames of HDR


class Spare(NamedTuple):
    """What a job may use. It changes how soon the result comes, and not what it is."""

    cores: int = 1
    memory_bytes: int = 0


def parts_for(index: Index, frames: list[int], spare: Spare) -> list[list[int]]:
    """Stretches of `frames` that take about as long as each other, and share no group."""
    groups: dict[int, list[int]] = {}
    for frame in frames:
        groups.setdefault(index.entries[frame], []).append(frame)
    costs = [max(index.packets[f] for f in group) - entry + 1 for entry, group in groups.items()]
    total = sum(costs)
    worthwhile = total // (_LEAST_PACKETS + len(index.packets) // _PACKETS_READ)
    fitting = spare.memory_bytes // (_DECODER_BYTES_A_PIXEL * max(index.pixels, _LEAST_PIXELS))
    count = min(spare.cores, worthwhile, fitting)
    if count < 2:
        return [frames]
    parts: dict[int, list[int]] = {}
    done = 0
    for group, cost in zip(groups.values(), costs, strict=True):
        parts.setdefault((done + cost // 2) * count // total, []).extend(group)
        done += cost
    return [sorted(part) for part in parts.values()]


def together(parts: Sequence[Iterator[T]]) -> Iterator[T]:
    """All their items, as they come. Threads will do, since FFmpeg lets go of the interpreter."""
    if len(parts) == 1:
        yield from parts[0]
        return
    with ThreadPoolExecutor(len(parts)) as threads:
        running = {threads.submit(_next, part): part for part in parts}
        while running:
            for step in wait(running, return_when=FIRST_COMPLETED).done:
                part = running.pop(step)
                if (item := step.result()) is not None:
                    running[threads.submit(_next, part)] = part
                    yield item


def _next(part: Iterator[T]) -> T | None:
    return next(part, None)
