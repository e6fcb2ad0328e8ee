"""The order in which waiting requests get slots."""

import asyncio

from gateway.config.settings import RoutingSettings
from gateway.core.principal import Principal
from gateway.core.request import Text
from gateway.engine.attempts import Attempts
from gateway.engine.interface import PreparedRequest, user_request
from gateway.routing.dispatcher import Dispatcher
from tests.support.routing import pool


async def test_priority_goes_first_and_then_a_request_that_was_let_in_before():
    upstreams, dispatcher, served = pool({"max_in_flight": 1}), Dispatcher(RoutingSettings()), []
    prepared = PreparedRequest(user_request(Text("Hi")), upstreams, upstreams)

    async def wait(name, priority=0, retry=False):
        attempts = Attempts(prepared, Principal(priority=priority))
        routing = [attempts.plan() for _ in range(1 + retry)][-1]
        lease = await dispatcher.wait(routing)
        served.append(name)
        dispatcher.release(lease)

    running = dispatcher.take(Attempts(prepared).plan())
    waits = (
        wait("low", 1),
        wait("first"),
        wait("second"),
        wait("retry", retry=True),
        wait("high", -1),
    )
    tasks = list(map(asyncio.create_task, waits))
    await asyncio.sleep(0)
    dispatcher.release(running)
    await asyncio.gather(*tasks)
    assert served == ["high", "retry", "first", "second", "low"]
