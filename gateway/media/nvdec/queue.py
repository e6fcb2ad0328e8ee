"""Run video jobs in the few workers that use the GPU. This side loads no CUDA.

Those workers are a pool of their own, since each holds GPU memory. None decodes in software: a job
that fails there is run again, whole, by an ordinary worker.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar, TypeVarTuple

from gateway.config.media import MediaSettings, NvdecSettings
from gateway.core.errors import FallbackReason, InvalidRequestError, NvdecError
from gateway.workers.lane import Lane
from gateway.workers.pool import ProcessPool
from gateway.workers.queue import JobErrors, WorkerQueue
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
OnNvdecJob = Callable[[FallbackReason | None], None]  # told why each job fell back, if it did
PAUSE_S = 10  # after the GPU has failed, so that every job does not start a worker in vain
_GPU_AT_FAULT = ("out_of_memory", "gpu_error")


def gpu_pool(settings: MediaSettings) -> ProcessPool:
    """Return a pool whose cap is on memory in use, since CUDA reserves far more than it uses."""
    return ProcessPool(settings.max_worker_bytes, resident=True)


def gpu_queue(settings: MediaSettings, processes: ProcessPool, timeout_s: float) -> WorkerQueue:
    """Return a queue that never runs more than `media.video.nvdec.workers` jobs at once."""
    errors = JobErrors(
        full=partial(NvdecError, "busy", "its queue is full"),
        timed_out=partial(NvdecError, "gpu_error", "its worker took too long"),
        died=partial(NvdecError, "gpu_error", "its worker crashed"),
    )
    lane = Lane(settings.video.nvdec.workers, settings.max_queue)
    return WorkerQueue(processes, lane, timeout_s, errors)


class NvdecQueue:
    """Tries jobs on the GPU, and reports each that falls back."""

    def __init__(self, settings: MediaSettings, on_job: OnNvdecJob | None) -> None:
        self._settings = settings.video.nvdec
        self._on_job = on_job or (lambda _: None)
        self._processes = gpu_pool(settings)
        self.queue = gpu_queue(settings, self._processes, settings.timeout_s)
        # Dense scans leave one worker to other videos.
        self._scans = Lane(max(1, self.queue.size - 1), math.inf)
        self._jobs: Counter[bool] = Counter()
        self._paused_until = 0.0

    def close(self) -> None:
        self._processes.close()

    @property
    def running(self) -> tuple[int, int]:
        """How many jobs of dense scans it has, and how many others."""
        return self._jobs[True], self._jobs[False]

    async def attempt(
        self,
        job: Callable[[NvdecSettings, *Args], T],
        *args: *Args,
        workspace: Workspace,
        estimate_s: float,
        scan: bool,
    ) -> T | None:
        """Return the job's result, or None if software must run it. `scan` marks a dense scan's."""
        if time.monotonic() < self._paused_until:
            self._on_job("gpu_error")
            return None
        principal = workspace.principal
        self._jobs[scan] += 1
        try:
            with ExitStack() as slots:
                if scan:
                    turn = principal.tenant, estimate_s, AssertionError, principal.mode
                    slots.enter_context(await self._scans.acquire(*turn))
                result = await self.queue.run(
                    job, self._settings, *args, workspace=workspace, estimate_s=estimate_s
                )
        except NvdecError as error:
            self._fall_back(error)
        except (InvalidRequestError, OSError):  # software would meet the same limit or disk
            raise
        except Exception as error:  # such as workers that hang
            self._fall_back(NvdecError("gpu_error", f"it failed with {type(error).__name__}"))
        else:
            self._on_job(None)
            return result
        finally:
            self._jobs[scan] -= 1
        return None

    def _fall_back(self, error: NvdecError) -> None:
        level = logging.WARNING if error.reason in _GPU_AT_FAULT else logging.INFO
        log.log(level, "NVDEC left a video to software: %s.", error)
        self._on_job(error.reason)
        if error.reason == "gpu_error":
            self._processes.close()  # CUDA's errors last as long as the process
            self._paused_until = time.monotonic() + PAUSE_S
