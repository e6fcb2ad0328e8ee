"""Run one request of a job as a live one is run, but waiting and retrying in its client's place."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.auth.waiting import LimitQueue, WaitingAccount
from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import GatewayError, StoppingError, UnavailableError
from gateway.core.principal import Principal, RequestMode
from gateway.core.telemetry import CANCELLED, NO_REPLY, RequestTelemetry
from gateway.jobs.pacing import Pacer
from gateway.jobs.retries import RetryState, after_failure
from gateway.runtime.inference import Inference, explain_failure
from gateway.runtime.runtime import Runtime
from gateway.runtime.services import Services
from gateway.workers.offload import offloading_for
from gateway.workers.workspace import Workspace

StartInference = Callable[[Services, RequestContext], Awaitable[Inference]]


class Submitter(NamedTuple):
    """Whose job it is. The key is looked up for each try, so a reload applies at once."""

    key_id: str
    owner: str
    mode: RequestMode
    batch_id: str = ""


class RequestResult(NamedTuple):
    request_id: str
    reply: bytes | GatewayError


@dataclass
class _Try:
    telemetry: RequestTelemetry
    backend_was_up: bool = False


class RequestRunner:
    """Runs the requests of all of a process's jobs."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._limit_queues: defaultdict[tuple[str, str], LimitQueue] = defaultdict(LimitQueue)

    def principal(self, submitter: Submitter) -> Principal:
        """Return whom a job runs as. One whose key was removed waits, since that may be a slip."""
        keys = self._runtime.services.keys
        if found := keys.principal_for(submitter.key_id, submitter.owner):
            return replace(found, mode=submitter.mode, batch_id=submitter.batch_id)
        raise UnavailableError("The API key that made this job is no longer in the config.")

    async def run(self, submitter: Submitter, start: StartInference, pacer: Pacer) -> RequestResult:
        """Return a request's reply, or its last error. Call it in a task that `pacer` started."""
        task, state = asyncio.current_task(), RetryState()
        assert task, "a coroutine runs in a task"
        while True:
            attempt = _Try(RequestTelemetry(self._runtime.start_trace({}), secrets.token_hex(16)))

            def on_admitted(call: ResponseMetadata, attempt: _Try = attempt) -> None:
                upstreams = self._runtime.services.fleet.upstreams
                states = (u.state for u in upstreams if u.name == call.backend)
                attempt.backend_was_up = next(states, "up") in ("up", "draining")
                pacer.move(task, "running")

            reply = await self._try(submitter, start, attempt.telemetry, on_admitted)
            if isinstance(reply, GatewayError) and (
                following := after_failure(state, reply, was_up=attempt.backend_was_up)
            ):
                pacer.move(task, "waiting")
                await asyncio.sleep((state := following).pause_s)
            else:
                pacer.move(task, "storing")
                return RequestResult(attempt.telemetry.id, reply)

    async def _try(
        self,
        submitter: Submitter,
        start: StartInference,
        telemetry: RequestTelemetry,
        on_admitted: Callable[[ResponseMetadata], None],
    ) -> bytes | GatewayError:
        runtime, account = self._runtime, None
        try:
            principal = self.principal(submitter)
        except UnavailableError as error:
            return error
        offloading_for.set(principal.tenant)
        telemetry.route, telemetry.method, telemetry.key = submitter.mode, "POST", principal.name
        if principal.limited:
            queue = self._limit_queues[principal.name, principal.mode]
            account = WaitingAccount(principal, runtime.limiter, queue)
        telemetry.status, telemetry.error = NO_REPLY, CANCELLED
        with closing(Workspace(runtime.services.settings.server.spool_dir)) as workspace:
            context = RequestContext(telemetry.id, workspace, principal, telemetry=telemetry)
            context.on_admitted = on_admitted
            context.account = account if principal.tokens_per_minute else None
            try:
                if account:
                    await account.acquire()
                body = await self._answer(start, context)
            except Exception as error:
                explained = explain_failure(error, context)
                telemetry.status, telemetry.error = explained.status, explained.code
                return explained
            else:
                telemetry.status, telemetry.error = 200, ""
                return body
            finally:
                context.on_admitted, telemetry.ended = None, time.monotonic()
                runtime.record_usage(context)
                runtime.record(telemetry)
                if account:
                    await account.settle(telemetry.total_tokens)

    async def _answer(self, start: StartInference, context: RequestContext) -> bytes:
        """Return the reply's body. Each model call has a time limit, and the waits have none."""
        runtime, abort = self._runtime, asyncio.timeout(None)
        try:
            async with abort:
                with runtime.using() as services, runtime.counting(abort):
                    return await (await start(services, context)).run(_no_stream)
        except TimeoutError:
            if not abort.expired():
                raise
            raise StoppingError("The gateway shut down before the request had ended.") from None


async def _no_stream(events: bytes) -> None:
    raise AssertionError("a job's request does not stream")
