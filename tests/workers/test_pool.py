"""Whatever happens to a job or its worker, no other job pays and no process is left."""

import asyncio
import os
import shutil
import signal
import sys
import time
from contextlib import closing, contextmanager
from functools import partial

import psutil
import pytest

from gateway.config.media import MediaSettings
from gateway.core.errors import MediaError, UnavailableError
from gateway.media.service import worker_queue
from gateway.workers import queue as queues
from gateway.workers.lane import Lane
from gateway.workers.pool import ProcessPool
from gateway.workers.workspace import Workspace
from tests.support.commands import run
from tests.support.deployed import has_ended
from tests.support.serving import wait_until


@contextmanager
def pool(timeout_s=60, small_lane=None, resident=False, **keys):
    settings, before = MediaSettings(**keys), set(psutil.Process().children())
    with closing(ProcessPool(settings.max_worker_bytes, resident=resident)) as processes:
        queue = worker_queue(settings, timeout_s, processes, small_lane)
        yield partial(queue.run, workspace=Workspace(None), estimate_s=1)
    wait_until(lambda: all(map(has_ended, set(psutil.Process().children()) - before)))


async def test_a_worker_that_crashes_or_outgrows_its_memory_costs_one_job():
    with pool(workers=1, max_worker_bytes=2**30) as work:
        with pytest.raises(MediaError, match="crashed"):
            await work(os._exit, 1)
        before = await work(os.getpid)
        with pytest.raises(MediaError, match="memory"):
            await work(bytearray, 2**31)
        assert await work(os.getpid) not in (before, os.getpid())


async def test_a_cap_on_resident_memory_counts_only_what_is_used():
    reserve = "import mmap; mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE)"
    use = "held = b'x' * 2**28\nwhile held: pass"
    with pool(resident=True, max_worker_bytes=2**27) as work:
        assert await work(exec, reserve) is None
        with pytest.raises(MediaError, match="memory"):
            await work(exec, use)


async def test_a_job_that_hangs_is_ended_and_the_queue_is_bounded():
    with pool(0.3, workers=1, max_queue=1) as work:
        jobs = [work(time.sleep, 600) for _ in range(3)]
        outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [MediaError, MediaError, UnavailableError]


async def test_a_job_that_is_abandoned_while_its_worker_starts_leaves_no_process():
    with pool() as work:
        for delay_s in 0, 0.001, 0.005, 0.02, 0.1:
            job = asyncio.create_task(work(time.sleep, 600))
            await asyncio.sleep(delay_s)
            job.cancel()
            await asyncio.wait([job])
            assert job.cancelled()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_idle_workers_that_were_killed_or_stopped_are_not_held_against_a_file(number):
    with pool(workers=5) as work:
        pids = await asyncio.gather(*(work(os.getpid) for _ in range(5)))
        for pid in pids:
            os.kill(pid, number)
        assert await work(os.getpid) not in pids


async def test_a_job_whose_worker_is_killed_once_is_run_again(tmp_path):
    once = f"test -e {tmp_path}/tried || (touch {tmp_path}/tried; kill -9 $PPID)"
    with pool() as work:
        assert await work(os.system, once) == 0
    assert (tmp_path / "tried").exists()


@pytest.mark.parametrize("hang", ["kill -STOP $PPID", "tail -f /dev/null --pid=$PPID"])
async def test_a_job_whose_worker_hangs_once_is_run_again(tmp_path, monkeypatch, caplog, hang):
    monkeypatch.setattr(queues, "STALL_S", 0.8)
    with pool() as work:
        assert await work(os.system, f"! mkdir {tmp_path}/tried || {hang}") == 0
    assert "A media worker hung, so its job goes to another." in caplog.messages


async def test_a_file_is_not_blamed_for_workers_that_are_stopped_every_time():
    with pool() as work, pytest.raises(UnavailableError, match="workers hang"):
        await work(signal.raise_signal, signal.SIGSTOP)


async def test_a_job_that_only_waits_is_given_its_time_on_the_second_worker(monkeypatch):
    monkeypatch.setattr(queues, "STALL_S", 0.1)
    with pool() as work:
        assert await work(time.sleep, 0.6) is None


async def test_a_job_that_holds_the_interpreter_lock_does_not_hang(monkeypatch, caplog):
    monkeypatch.setattr(queues, "STALL_S", 0.1)
    with pool(1) as work, pytest.raises(MediaError, match="took over"):
        await work(sum, range(10**15))
    assert caplog.messages == []


async def test_a_file_is_not_blamed_for_a_folder_that_was_deleted(tmp_path):
    with pool() as work, closing(Workspace(tmp_path)) as workspace:
        path = workspace.new_path()
        shutil.rmtree(workspace.folder)
        with pytest.raises(UnavailableError, match="deleted while it ran"):
            await work(path.read_bytes, workspace=workspace.child())


def spin_until(started, end):
    """A job's arguments: it adds a mark to one file, and uses a core until another exists."""
    code = "open(started, 'a').write('x')\nwhile not end.exists(): pass"
    return exec, code, {"started": started, "end": end}


@pytest.mark.parametrize(("main_lane_is_busy", "runs"), [(True, "xx"), (False, "x")])
async def test_a_long_job_that_was_taken_for_small_makes_way(
    tmp_path, monkeypatch, main_lane_is_busy, runs
):
    monkeypatch.setattr(queues, "OVERRUN_S", 0.1)
    started, end = tmp_path / "started", tmp_path / "end"
    with pool(small_lane=Lane(1, 9), workers=1) as work:
        jobs = [work(*spin_until(tmp_path / "long", end)) for _ in range(main_lane_is_busy)]
        running = asyncio.gather(*jobs, work(*spin_until(started, end), estimate_s=0))
        await asyncio.to_thread(wait_until, started.exists)
        assert await work(abs, -1, estimate_s=0) == 1
        end.touch()
        await running
    assert started.read_text() == runs


@pytest.mark.parametrize("python", ["/bin/false", "/no/such/python"])
async def test_a_worker_that_cannot_start_is_the_gateways_fault(monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    with pool() as work, pytest.raises(UnavailableError):
        await work(os.getpid)


def test_a_job_that_hangs_ends_itself_when_no_server_is_left_to_end_it():
    job = "import time, gateway.workers.main as worker; worker._run(1, time.sleep, (600,))"
    assert run(sys.executable, "-c", job).returncode == -signal.SIGALRM


def test_the_server_loads_no_codec_and_a_body_parser_no_http_library():
    def loaded(*modules):
        code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
        return set(run(sys.executable, "-c", code).stdout.split())

    server = loaded("gateway.server.process")
    assert "fastapi" in server
    assert not server & {"av", "numpy", "pypdfium2"}
    parser = loaded(
        "gateway.formats.spooled", "gateway.formats.responses.format", "gateway.media.jobs"
    )
    assert "msgspec" in parser
    assert not parser & {"aiohttp", "fastapi", "av", "numpy"}
