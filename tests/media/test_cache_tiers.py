"""The cache's bounds, and what waiting requests get."""

import asyncio
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.media import CacheSettings
from gateway.core.errors import MediaError
from gateway.core.principal import ANONYMOUS
from gateway.media.cache.cache import Cache, MemoryCache, MemoryEntry
from gateway.media.cache.disk import DiskCache


def key(number):
    return f"{number:064x}"


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2000))))
def test_memory_stays_within_its_size_and_keeps_the_latest(puts):
    memory = MemoryCache(10_000)
    for number, size in puts:
        memory.put(key(number), MemoryEntry(b"", bytes(size)))
        assert len(memory.get(key(number)).data) == size
        held = (memory.get(key(each)) for each in range(10))
        assert sum(entry.size for entry in held if entry) == memory.size <= 10_000


def test_the_disk_stays_within_its_size_and_keeps_what_is_used(tmp_path):
    folder, file = tmp_path / "cache", tmp_path / "file"
    disk = DiskCache(folder, 1_000_000, 3600)
    file.write_bytes(bytes(90_000))
    for number in range(40):
        disk.write(key(number), b"result", file)
        os.utime(folder / f"{key(number)}.entry", (time.time() - 100 + number,) * 2)
        assert disk.read(key(0), tmp_path / "out") == b"result"
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 1_000_000
    assert disk.read(key(1), tmp_path / "out") is None
    assert disk.read(key(39), tmp_path / "out") == b"result"
    assert {entry.stat().st_mode & 0o077 for entry in (folder, *folder.iterdir())} == {0}


def test_a_sweep_deletes_idle_entries_and_nothing_of_anyone_elses(tmp_path):
    names = [f"{key(1)}.entry", f"{key(2)}.ab.part", "holiday.mp4", key(3)]
    for name in names:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / f"{key(4)}.entry").touch()
    DiskCache(tmp_path, 10**6, 3600).sweep()
    assert {path.name for path in tmp_path.iterdir()} == {*names[2:], f"{key(4)}.entry"}


def test_an_entry_under_another_key_is_damaged(tmp_path):
    disk = DiskCache(tmp_path, 10**6, 3600)
    (tmp_path / "file").touch()
    disk.write(key(1), b"result", tmp_path / "file")
    (tmp_path / f"{key(1)}.entry").rename(tmp_path / f"{key(2)}.entry")
    assert disk.read(key(2), tmp_path / "out") is None


class ConcurrentRequests:
    """Three requests for one job, with nothing stored, so that only sharing can save work."""

    def __init__(self, folder):
        cache = Cache(CacheSettings(memory_bytes=0, disk_bytes=0))
        self.outs = [folder / str(number) for number in range(3)]
        self.started, self.outcome = asyncio.Queue(), asyncio.Queue()
        self.tasks = [
            asyncio.create_task(
                cache.get("key", int, out, lambda out=out: self._job(out), ANONYMOUS)
            )
            for out in self.outs
        ]

    async def _job(self, out):
        self.started.put_nowait(out)
        if isinstance(outcome := await self.outcome.get(), Exception):
            raise outcome
        out.write_text("made")
        return outcome


async def test_when_the_first_client_leaves_the_next_takes_over(tmp_path):
    requests = ConcurrentRequests(tmp_path)
    await requests.started.get()
    requests.tasks[0].cancel()
    assert await requests.started.get() == requests.outs[1]
    requests.outcome.put_nowait(7)
    assert await asyncio.gather(*requests.tasks[1:]) == [7, 7]
    assert requests.outs[2].read_text() == "made"
    assert requests.started.qsize() == 0


async def test_a_bad_file_is_tried_once_for_all_who_wait(tmp_path):
    requests = ConcurrentRequests(tmp_path)
    await requests.started.get()
    requests.outcome.put_nowait(MediaError("damaged"))
    for task in requests.tasks:
        with pytest.raises(MediaError, match="damaged"):
            await task
    assert requests.started.empty()
