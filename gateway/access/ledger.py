"""What each key has used. Redis decides while it answers, and this process's own copy otherwise."""

import asyncio
import time
from collections import defaultdict
from importlib.resources import files

from gateway.access.rates import Charge, Standing, charged
from gateway.cluster.link import Link
from gateway.config.access import KeySettings

_RENEW = """
local lease_s = tonumber(ARGV[1])
local clock = redis.call('TIME')
for i = 2, #ARGV do redis.call('ZADD', KEYS[1], clock[1] + clock[2] / 1e6 + lease_s, ARGV[i]) end
return redis.call('EXPIRE', KEYS[1], math.ceil(lease_s))
"""


class Ledger:
    def __init__(self, link: Link | None) -> None:
        self._link = link
        self._script = files("gateway.access").joinpath("ledger.lua").read_text()
        self._standings: dict[str, tuple[Standing, float]] = {}
        self._leases: defaultdict[str, set[str]] = defaultdict(set)
        self._renewer = asyncio.create_task(self._renew(link)) if link else None

    async def aclose(self) -> None:
        if self._renewer:
            self._renewer.cancel()

    async def charge(
        self, key: KeySettings, lease: str, charge: Charge, *, ends: bool = False
    ) -> Standing:
        """`ends` gives the lease's slot back."""
        leases = self._leases[key.name]
        # A debt is in seconds, which mean nothing under another limit.
        name = f"{key.name}:{key.requests_per_minute}:{key.tokens_per_minute}"
        if ends:
            leases.discard(lease)
        answer = None
        if link := self._link:
            keys = f"key:{name}:debts", f"key:{key.name}:leases"
            args = lease, int(ends), link.lease_s, *charge, *self._standing(name)[:2]
            answer = await link.run(self._script, keys, args)
        if answer:
            standing = Standing(float(answer[0]), float(answer[1]), answer[2].decode())
        else:
            standing = charged(self._standing(name), charge, len(leases))
        self._standings[name] = standing, time.monotonic()
        if charge.slots and not standing.refused_by:
            leases.add(lease)
        return standing

    def _standing(self, name: str) -> Standing:
        standing, at = self._standings.get(name, (Standing(), 0))
        return standing.after(time.monotonic() - at)

    async def _renew(self, link: Link) -> None:
        """Often, since this is also what refills a Redis that has restarted."""
        while True:
            await asyncio.sleep(min(1, link.lease_s / 4))
            # Scripts run in order, so this cannot bring back a lease that ends after it.
            await asyncio.gather(
                *(
                    link.run(_RENEW, [f"key:{name}:leases"], [link.lease_s, *leases])
                    for name, leases in self._leases.items()
                    if leases
                )
            )
