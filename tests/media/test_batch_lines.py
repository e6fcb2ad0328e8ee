"""A batch's lines prepare what they share once, and give way to live requests."""

import asyncio
from contextlib import aclosing, closing
from dataclasses import replace

import pytest
from aiohttp import web

from gateway.config.media import CacheSettings, MediaSettings
from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.principal import Principal
from gateway.core.request import Media
from gateway.media import shared_downloads
from gateway.media.cache.cache import Cache
from gateway.media.service import MediaService
from gateway.workers.workspace import Workspace, in_use
from tests.support import media
from tests.support.serving import WebServer

LIVE = Principal(cache_scope="alice")
LINE = replace(LIVE, mode="batch", batch_id="batch_1")
IMAGE = media.image()


class Site(WebServer):
    def __init__(self):
        super().__init__([web.get("/{name}", self._get)])
        self.asked, self.status = [], 200

    async def _get(self, request):
        self.asked.append(request.match_info["name"])
        return web.Response(body=IMAGE, status=self.status)


@pytest.fixture
def site():
    yield (server := Site().start())
    server.stop()


@pytest.fixture
async def fetch(site, tmp_path, monkeypatch):
    """Runs a request as far as its downloads, and returns their content."""
    limits = {"allow_networks": ["127.0.0.1/32"], "max_bytes": 2 * len(IMAGE)}
    monkeypatch.setattr("gateway.media.runner.CachedRunner.cached", lambda *_: asyncio.sleep(0))
    async with aclosing(MediaService(MediaSettings(fetch=limits))) as service:

        async def fetch(principal, names="a"):
            with closing(Workspace(tmp_path)) as workspace:
                workspace.principal = principal
                parts = [Media("part", f"{site.url}/{name}") for name in names]
                probed = await service.probe(parts, workspace)
                return [each.part.stored.path.read_bytes() for each in probed]

        yield fetch


async def test_lines_share_one_download_together_or_in_turn(fetch, site):
    assert await asyncio.gather(*(fetch(LINE) for _ in range(20))) == [[IMAGE]] * 20
    assert await fetch(LINE) == [IMAGE]
    assert site.asked == ["a"]


@pytest.mark.parametrize(
    "other", [LIVE, replace(LINE, batch_id="batch_2"), replace(LINE, cache_scope="bob")]
)
async def test_anyone_else_downloads_it_again(fetch, site, other):
    await asyncio.gather(fetch(LINE), fetch(other))
    assert site.asked == ["a", "a"]


async def test_live_requests_share_nothing(fetch, site):
    await asyncio.gather(fetch(LIVE), fetch(LIVE))
    assert site.asked == ["a", "a"]


async def test_a_failure_goes_to_the_lines_that_waited_and_not_to_later_ones(fetch, site):
    site.status = 404
    errors = await asyncio.gather(*(fetch(LINE) for _ in range(5)), return_exceptions=True)
    assert [type(error) for error in errors] == [MediaError] * 5
    site.status = 200
    assert await fetch(LINE) == [IMAGE]
    assert site.asked == ["a", "a"]


async def test_another_line_takes_over_from_one_that_is_cancelled(fetch):
    first, second = (asyncio.create_task(fetch(LINE)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == [IMAGE]


async def test_a_shared_file_counts_against_each_lines_limit(fetch):
    await fetch(LINE)
    with pytest.raises(MediaLimitError):
        await fetch(LINE, "aaa")


@pytest.mark.parametrize(("bound", "value"), [("FILES", 2), ("BYTES", 2 * len(IMAGE))])
async def test_only_the_latest_unused_files_are_kept(fetch, site, monkeypatch, bound, value):
    monkeypatch.setattr(shared_downloads, f"MAX_IDLE_{bound}", value)
    for name in "abcba":
        await fetch(LINE, name)
    assert site.asked == list("abca")


async def test_an_unused_file_is_deleted(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_downloads, "IDLE_S", 0)
    await fetch(LINE)
    await asyncio.sleep(0.01)
    assert not [folder for folder in in_use if folder.parent == tmp_path]


@pytest.mark.parametrize(
    ("first", "second", "runs"), [(LINE, LINE, 1), (LIVE, LINE, 1), (LINE, LIVE, 2)]
)
async def test_only_a_batch_waits_for_a_batchs_job(tmp_path, first, second, runs):
    started, end = [], asyncio.Event()

    async def job():
        started.append(True)
        return await end.wait()

    with closing(Cache(CacheSettings(memory_bytes=0, disk_bytes=0))) as cache:
        both = asyncio.gather(
            cache.get("key", bool, tmp_path / "1", job, first),
            cache.get("key", bool, tmp_path / "2", job, second),
        )
        await asyncio.sleep(0)
        end.set()
        await both
    assert len(started) == runs


async def test_an_archive_does_not_push_live_entries_out_of_the_cache(tmp_path):
    settings = CacheSettings(dir=tmp_path / "cache", memory_bytes=50_000, disk_bytes=100_000)
    made = []

    async def get(name, principal):
        async def job():
            made.append(name)
            return (tmp_path / "out").write_bytes(bytes(10_000))

        await cache.get(name, int, tmp_path / "out", job, principal)

    with closing(Cache(settings)) as cache:
        await get("live", LIVE)
        for number in range(30):
            await get(str(number), LINE)
            await get(str(number), LINE)
    with closing(cache := Cache(settings)):
        await get("live", LIVE)
    assert made == ["live", *map(str, range(30))]
