"""A cache in memory of stored values that never change. No I/O."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

_MAX_CACHED_BYTES = 2**20  # few values are so large, so they are few to read
_OVERHEAD_BYTES = 600  # of the objects that hold one


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


V = TypeVar("V", bound=_Sized)


class SizedCache(Generic[V]):
    """Keeps the values that were last used, up to a number of bytes. It is thread-safe."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._values: OrderedDict[Hashable, V] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if value := self._values.get(key):
                self._values.move_to_end(key)
            return value

    def add(self, key: Hashable, value: V) -> None:
        with self._lock:
            if key in self._values or value.size > _MAX_CACHED_BYTES:
                return
            self._values[key] = value
            self._free_bytes -= value.size + _OVERHEAD_BYTES
            while self._free_bytes < 0:
                self._free_bytes += self._values.popitem(last=False)[1].size + _OVERHEAD_BYTES
