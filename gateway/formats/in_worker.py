"""Decode a large request in a worker, and bring it back without holding up the event loop."""

import gc
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from gateway.core.errors import BodyTooLargeError
from gateway.workers.offload import offload, unpickle

if TYPE_CHECKING:  # a worker imports this too
    from gateway.media.service import MediaService
    from gateway.workers.workspace import Workspace

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def decode_in_worker(
    media: "MediaService",
    workspace: "Workspace",
    size: int,
    decode: Callable[[*Args], T],
    *args: *Args,
) -> T:
    """Return `decode(*args)`, from a worker. `size` is about how many bytes it reads."""
    job: Any = update_wrapper(partial(_pickled_result, size, decode), decode)
    data: bytes = await media.parse(job, *args, workspace=workspace, size=size)
    decoded: T = await offload(len(data), unpickle, data)
    return decoded


def _pickled_result(size: int, decode: Callable[..., object], *args: object) -> bytes:
    gc.disable()  # JSON has no cycles, and collecting would take much of the time
    try:
        with suppress(MemoryError):
            return pickle.dumps(decode(*args), pickle.HIGHEST_PROTOCOL)
    finally:
        gc.enable()
    raise BodyTooLargeError(
        f"The request is {size} bytes, and reading it needs more memory than a worker has "
        "(media.max_worker_bytes). Send less text, and upload files to /v1/files."
    )
