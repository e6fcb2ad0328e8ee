"""How pieces are handed to the aligner's worker, whose jobs are replaced here."""

import asyncio
from pathlib import Path

import pytest

from gateway.config.media import MediaSettings
from gateway.core.errors import UnavailableError
from gateway.core.media import StoredFile
from gateway.media.align import aligner
from gateway.media.service import MediaService
from gateway.media.types import AudioInfo
from gateway.workers.pool import ProcessPool
from gateway.workers.workspace import Workspace


class Worker:
    def __init__(self):
        self.jobs = []  # "load", or a piece's first word
        self.cancelled = []
        self.load_error = None
        self.free = asyncio.Event()
        self.free.set()

    async def run(self, message, limits):
        _, job, args = message
        name = "load" if job.__name__ == "load_aligner" else args[3][0]
        self.jobs.append(name)
        try:
            await asyncio.sleep(0)
            await self.free.wait()
        except asyncio.CancelledError:
            self.cancelled.append(name)
            raise
        return (None, self.load_error) if name == "load" else ([(0.0, 1.0)], None)


@pytest.fixture
async def worker(monkeypatch):
    worker = Worker()
    monkeypatch.setattr(ProcessPool, "run", worker.run)
    return worker


@pytest.fixture
async def service(worker, tmp_path):
    services, workspace = [], Workspace(tmp_path)

    def service(**settings):
        media = MediaService(MediaSettings(cache={"disk_bytes": 0}, **settings))
        services.append(media)

        def align(word, seconds=1):
            """The word's first letter names its recording."""
            sound = AudioInfo(StoredFile(Path(), word[0]), 16000 * seconds, silent=False)
            return asyncio.create_task(media.align(sound, [word], workspace))

        return media, align

    yield service
    for media in services:
        await media.aclose()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


@pytest.mark.parametrize(("installed", "wanted"), [(True, True), (True, False), (False, True)])
async def test_aligning_needs_the_extra_and_the_setting(service, monkeypatch, installed, wanted):
    monkeypatch.setattr(aligner, "find_spec", lambda name: installed or name != "librosa")
    assert service(speech={"align": wanted})[0].can_align == (installed and wanted)


async def test_the_model_is_loaded_once_and_a_piece_aligned_once(service, worker):
    _, align = service()
    await asyncio.gather(align("a1"), align("b1"))
    assert await align("a1") == [(0, 1)]
    assert sorted(worker.jobs) == ["a1", "b1", "load"]


async def test_a_short_recording_does_not_wait_for_all_of_a_long_one(service, worker):
    _, align = service()
    await asyncio.gather(*(align(f"a{number}") for number in range(8)), align("b1"))
    assert worker.jobs.index("b1") <= 3


async def test_a_failed_load_is_not_tried_for_every_piece(service, worker):
    _, align = service()
    worker.load_error = UnavailableError("No such model.")
    for word in ("a1", "a2"):
        with pytest.raises(UnavailableError, match="No such model"):
            await align(word)
    assert worker.jobs == ["load"]


async def test_a_failed_load_is_tried_again_later(service, worker, monkeypatch):
    monkeypatch.setattr(aligner, "RETRY_S", 0)
    _, align = service()
    worker.load_error = UnavailableError("The hub is down.")
    with pytest.raises(UnavailableError):
        await align("a1")
    worker.load_error = None
    assert await align("a1") == [(0, 1)]


async def test_a_download_goes_on_after_a_request_stops_waiting(service, worker):
    _, align = service(timeout_s=0.01)
    worker.free.clear()
    for word in ("a1", "a2"):
        with pytest.raises(UnavailableError, match=r"align_model\) is still being downloaded"):
            await align(word)
    assert worker.jobs == ["load"]
    assert not worker.cancelled


@pytest.mark.parametrize(("seconds", "cancelled"), [(30, []), (600, ["a2"])])
async def test_a_client_that_leaves_stops_only_a_long_piece(service, worker, seconds, cancelled):
    _, align = service()
    await align("a1")
    worker.free.clear()
    leaving = align("a2", seconds)
    await until(lambda: "a2" in worker.jobs)
    leaving.cancel()
    await asyncio.wait([leaving])
    assert worker.cancelled == cancelled


async def test_closing_ends_a_download(service, worker):
    media, align = service()
    worker.free.clear()
    waiting = align("a1")
    await until(lambda: worker.jobs)
    waiting.cancel()
    await media.aclose()
    assert worker.cancelled == ["load"]
