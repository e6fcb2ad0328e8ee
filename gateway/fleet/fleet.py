"""All the backends of one config, which of them serve a model, and places on them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from gateway.backends.hosted.backend import HostedBackend
from gateway.backends.vllm.backend import VllmBackend
from gateway.config.settings import BackendSettings, Settings
from gateway.errors import InvalidRequestError, UnavailableError, UnknownModelError
from gateway.fleet.attempts import Attempts
from gateway.fleet.dispatch import Dispatcher
from gateway.fleet.member import Member
from gateway.fleet.peers import Peers
from gateway.fleet.router import Job

FIRST_CHECK_S = 10
STRAGGLER_S = 4  # from start-up, for backends that may suit a request better than the first


class Fleet:
    def __init__(
        self,
        members: Sequence[Member],
        settings: Settings,
        dispatcher: Dispatcher,
        peers: Peers | None = None,
    ) -> None:
        self.members = members
        self.aliases = {alias.name: alias for alias in settings.aliases}
        self.dispatcher = dispatcher
        self._peers = peers
        self._began = time.monotonic()

    @property
    def ready(self) -> bool:
        return any(member.up for member in self.members)

    async def pool(self, model: str | None) -> list[Member]:
        """The members that serve `model`. Those that are down are still a last resort."""
        await self._first_checks(model)
        model = model or self._only_model()
        pool = [m for m in self.members if m.models and model in m.names]
        if any(not m.fallback or m.serves != model for m in pool):
            return pool
        # One that we have never reached may serve it, unless the operator named it otherwise.
        unseen = [m for m in self.members if not m.models]
        if pool and any(m.serves in (None, model) and not m.fallback for m in unseen):
            return pool
        if pool:  # a slip in the config must not send every request to another provider
            raise UnavailableError(
                f"Only the fallback {pool[0].name!r} serves {model!r}. Give the backends that it "
                "stands in for the same 'serves', or remove its 'fallback'."
            )
        if hopeful := [m for m in unseen if m.serves in (None, model) or not self.ready]:
            faults = " ".join(f"{m.name}: {m.fault or 'It is starting.'}" for m in hopeful)
            raise UnavailableError(f"No backend is up for this model. {faults}")
        raise UnknownModelError(
            f"The model {str(model)[:200]!r} does not exist. "
            f"Use one of: {', '.join(await self.models())}.",
            "model",
        )

    async def models(self) -> dict[str, int | None]:
        """Each name that clients may ask for, with the longest context behind it."""
        await self._first_checks(None)
        contexts: dict[str, int | None] = {}
        for member in self.members:
            for name in member.names:
                longest = max(contexts.get(name) or 0, member.capabilities.max_model_len or 0)
                contexts[name] = longest or None
        served = [alias for alias in self.aliases.values() if alias.model in contexts]
        return contexts | {alias.name: contexts[alias.model] for alias in served}

    async def catch_up(self, attempts: Attempts) -> None:
        if self._peers:
            await self._peers.catch_up(attempts)

    async def place(self, attempts: Attempts, queued: Callable[[], None]) -> Job:
        """Calls `queued` if the request has to wait. The job must be released."""
        peers = self._peers
        await self.catch_up(attempts)
        while True:
            if (job := self.dispatcher.take(attempts)) is None:
                queued()
                job = await self.dispatcher.wait(attempts)
            kept = False
            try:
                if kept := peers is None or await peers.confirm(job):
                    return job
            finally:
                if not kept:
                    self.release(job)

    def release(self, job: Job) -> None:
        self.dispatcher.release(job)
        if self._peers:
            self._peers.released(job)

    async def _first_checks(self, model: str | None) -> None:
        """A request that arrives with the gateway waits a moment for its first look round."""
        if not (new := [m for m in self.members if not m.checked.is_set()]):
            return
        # A fallback is up at once, and must not get what the others would have taken.
        ready = (m for m in self.members if m.up and not m.fallback)
        wait_s: float = FIRST_CHECK_S
        if any(model is None or model in m.names for m in ready):
            wait_s = self._began + STRAGGLER_S - time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                for member in new:
                    await member.checked.wait()

    def _only_model(self) -> str | None:
        known = [member.names for member in self.members if member.models]
        shared = [name for names in known[:1] for name in names if all(name in n for n in known)]
        if known and not shared:
            choices = ", ".join(dict.fromkeys(names[0] for names in known))
            raise InvalidRequestError(f"model is required here. Use one of: {choices}.", "model")
        return next(iter(shared), None)


def member_for(entry: BackendSettings, settings: Settings) -> Member:
    kind = HostedBackend if entry.litellm_model else VllmBackend
    return Member(entry.label, kind(entry, settings.timeouts), entry, settings.breaker)
