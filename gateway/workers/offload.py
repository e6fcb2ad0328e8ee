"""Run work whose cost grows with a request's text on a thread, so that other requests go on.

Python code gives up the interpreter lock every few milliseconds, and a call into C does not. So the
work must be Python, or short calls: pickles are read and written here a frame at a time.
"""

import asyncio
import io
import math
import pickle
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar, TypeVarTuple, cast
from weakref import WeakKeyDictionary

from gateway.core.fairness import Tenant
from gateway.core.principal import ANONYMOUS
from gateway.workers.lane import Lane

T = TypeVar("T")
Args = TypeVarTuple("Args")
SMALL_BYTES = 128 * 1024  # a few milliseconds of work, and tens at the worst
HUGE_BYTES = 2 * 1024 * 1024  # more than fills most contexts
# Only two, since the event loop takes turns with each. A long prompt never waits for a huge one.
_LARGE, _HUGE = ThreadPoolExecutor(1, "large"), ThreadPoolExecutor(1, "huge")
_BYTES_PER_S = 20e6
_lanes: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Executor, Lane]] = WeakKeyDictionary()
# Whose turn at a thread the work takes. A request sets it for its task.
offloading_for: ContextVar[Tenant] = ContextVar("offloading_for", default=ANONYMOUS.tenant)


async def offload(size: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Return `work(*args)`, from a thread unless `size`, its input's bytes, is small."""
    if size <= SMALL_BYTES:
        return work(*args)
    loop, thread = asyncio.get_running_loop(), _LARGE if size <= HUGE_BYTES else _HUGE
    lanes = _lanes.setdefault(loop, defaultdict(lambda: Lane(1, math.inf)))  # one job a request
    with await lanes[thread].acquire(offloading_for.get(), size / _BYTES_PER_S, AssertionError):
        return await loop.run_in_executor(thread, work, *args)


class _Frames:
    """A file whose methods are Python, at each call of which another thread may run."""

    def __init__(self, data: bytes = b"") -> None:
        self.buffer = io.BytesIO(data)

    def read(self, size: int, /) -> bytes:
        return self.buffer.read(size)

    def readline(self) -> bytes:
        return self.buffer.readline()

    def write(self, data: bytes, /) -> int:
        return self.buffer.write(data)


def unpickle(data: bytes) -> Any:
    """Return what `pickle.loads` would, letting other threads run meanwhile."""
    return pickle.loads(data) if len(data) <= SMALL_BYTES else pickle.load(_Frames(data))


class _Pickled:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        return pickle.loads, (self._data,)


def pickled(value: T) -> T:
    """Pickle a job's argument ahead, letting other threads run. Its worker receives `value`."""
    frames = _Frames()
    pickle.dump(value, frames, pickle.HIGHEST_PROTOCOL)
    return cast(T, _Pickled(frames.buffer.getvalue()))
