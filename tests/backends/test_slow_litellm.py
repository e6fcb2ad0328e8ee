"""However long litellm takes to load, no time limit runs meanwhile."""

import asyncio
import time
from functools import cache

import pytest

from gateway.backends.hosted import backend as hosted
from gateway.config.settings import Settings
from gateway.doctor.target import connect
from gateway.runtime.runtime import Runtime
from tests.support.serving import running_gateway
from tests.support.stand_in import StandIn


@pytest.fixture
def entry(monkeypatch):
    """A provider, with a litellm that takes an hour to load by the event loop's clock."""
    provider, load, skipped = StandIn().start(), hosted._litellm, []

    @cache
    def slow():
        litellm = load()
        skipped.append(3600)
        return litellm

    monkeypatch.setattr(hosted, "_litellm", slow)
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda _: time.monotonic() + sum(skipped))
    monkeypatch.setattr("uvicorn.Config.get_loop_factory", lambda _: asyncio.SelectorEventLoop)
    yield {"litellm_model": "hosted_vllm/omni", "url": f"{provider.url}/v1", "api_key": "any"}
    provider.stop()
    assert skipped


def test_the_first_request_is_answered(entry, caplog):
    with running_gateway(backends=[entry]) as gateway:
        assert gateway.chat().status == 200
    assert "is down" not in caplog.text


async def test_a_provider_that_a_new_config_adds_is_up(entry, caplog, stand_ins):
    runtime = Runtime(Settings.model_validate({"backends": stand_ins()[-1]}))
    async with runtime.opened():
        await runtime.services.fleet.upstreams[0].checked.wait()
        await runtime.reload(Settings.model_validate({"backends": [entry]}))
        assert runtime.services.fleet.ready
    assert "hosted_vllm/omni is down" not in caplog.text


async def test_the_doctor_finds_it_up(entry, caplog):
    settings = Settings.model_validate({"backends": [entry]})
    async with connect(settings.backends[0], settings):
        assert "is down" not in caplog.text
