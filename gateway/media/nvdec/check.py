"""Check that the GPU can decode, before any request needs it. A worker makes the trial."""

import asyncio
import logging
from contextlib import closing

from gateway.config.media import MediaSettings
from gateway.core.errors import ConfigError, NvdecError, UnavailableError
from gateway.media.jobs import try_nvdec
from gateway.media.nvdec.queue import gpu_pool, gpu_queue
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
FIX = (
    "Check NVIDIA's driver and media.video.nvdec.gpu, give a container the driver's `video` "
    "capability, or use `decoder: pyav`."
)
_TRIAL_S = 60


def try_gpu(settings: MediaSettings) -> str:
    """Decode a tiny clip on the GPU and return its name, or raise `NvdecError`. Blocks."""

    async def trial() -> str:
        with closing(gpu_pool(settings)) as processes:
            queue = gpu_queue(settings, processes, _TRIAL_S)
            return await queue.run(
                try_nvdec, settings.video.nvdec, workspace=Workspace(None), estimate_s=0
            )

    try:
        return asyncio.run(trial())
    except UnavailableError:
        raise NvdecError("gpu_error", "its worker hangs or cannot start") from None


def check_gpu(settings: MediaSettings, before: MediaSettings | None = None) -> None:
    """Raise ConfigError if `settings` ask for a GPU that cannot decode, and `before` did not.

    One that is only full passes, since memory may come free. Blocks.
    """
    gpu = _chosen_gpu(settings)
    if gpu is None or (before and _chosen_gpu(before) == gpu):
        return
    try:
        log.info("NVDEC decodes video on GPU %d, %s", gpu, try_gpu(settings))
    except NvdecError as error:
        if error.reason != "out_of_memory":
            raise ConfigError(
                f"media.video.decoder: nvdec cannot use GPU {gpu}: {error}. {FIX}"
            ) from None
        log.warning("GPU %d is full, so video is decoded in software until it has room.", gpu)


def _chosen_gpu(settings: MediaSettings) -> int | None:
    return settings.video.nvdec.gpu if settings.video.decoder == "nvdec" else None
