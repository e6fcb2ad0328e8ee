"""Plan a request for each backend that may still get it, and decide when to give up. No I/O."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy

from gateway.backends.errors import blames_prompt
from gateway.core.errors import (
    BackendBusyError,
    BackendError,
    BackendRefusedError,
    ContextError,
    GatewayError,
    InvalidRequestError,
    drop_traceback,
)
from gateway.core.principal import ANONYMOUS, Principal
from gateway.core.request import Request
from gateway.engine.interface import PreparedRequest
from gateway.media.types import ProbedMedia, RenderSpec
from gateway.planning.capabilities import Capabilities
from gateway.planning.plan import Plan, make_plan
from gateway.planning.slots import within_item_limits
from gateway.routing.request import Plans, RoutingRequest, Turn
from gateway.routing.upstream import Upstream, distinct_capabilities

MAX_TRIES_A_BACKEND = 6  # each retry follows something new learned about it


def screen(
    request: Request, probed: Sequence[ProbedMedia], pool: Sequence[Upstream]
) -> tuple[list[Upstream], list[ProbedMedia]]:
    """Return the backends whose item limits allow the request, and the media that any needs."""
    drop_old = request.options.overflow == "drop_oldest"
    able, needed, refusals = set[str](), set[str](), []
    for backend in _roomiest_first(pool, probed):
        try:
            kept = within_item_limits(probed, backend, drop_old=drop_old)
        except InvalidRequestError as refusal:
            refusals.append(drop_traceback(refusal))
        else:
            needed.update(entry.part.param for entry in kept)
            able.add(backend.shape)
    if not able:
        raise refusals[0]
    eligible = [upstream for upstream in pool if upstream.capabilities.shape in able]
    return eligible, [entry for entry in probed if entry.part.param in needed]


def _roomiest_first(pool: Sequence[Upstream], probed: Sequence[ProbedMedia]) -> list[Capabilities]:
    """Order the pool's shapes so that a refusal quotes the most generous limit."""
    counts = Counter(entry.kind for entry in probed)

    def room(backend: Capabilities) -> tuple[int, int, int]:
        taken = sum(min(counts[kind], limit) for kind, limit in backend.limits.items())
        pages = backend.limits["image"] if counts["document"] else 0
        return taken, pages, backend.trusted_context or backend.max_model_len or 0

    return sorted(distinct_capabilities(pool), key=room, reverse=True)


class Attempts:
    """One model call's plans and failures, across the backends of its pool."""

    def __init__(
        self,
        prepared: PreparedRequest,
        principal: Principal = ANONYMOUS,
        queue_s: float = 0,
        began: float | None = None,
    ) -> None:
        """`queue_s` is how long a live request keeps trying backends that say they are busy.

        A batch's call waits in the order in which its line `began`. Lines of many calls then end
        before more are opened, which bounds their files and what a restart repeats.
        """
        self._queue_s = queue_s if principal.mode == "live" else math.inf
        self._busy_since: float | None = None
        self._prepared = prepared
        self._turn = (
            Turn(principal, began) if began and principal.mode == "batch" else Turn(principal)
        )
        self._upstreams = list(prepared.eligible)
        self._given_up: set[str] = set()  # by name, which outlasts a reload
        self._plans: dict[tuple[str, bool], Plan | InvalidRequestError] = {}
        self._tries: Counter[Upstream] = Counter()
        self._too_long: set[Upstream] = set()
        self._refused_max_tokens: dict[Upstream, int] = {}
        self._failure: GatewayError | None = None
        self._rounds = 0

    def plan(
        self, preferred: Upstream | None = None, restrict: Callable[[Plans], Plans] | None = None
    ) -> RoutingRequest:
        """Plan for each backend that is left. If none can take the request, raise why."""
        prepared, upstreams = self._prepared, list(self._upstreams)
        results = [(upstream, self._plan_for(upstream)) for upstream in upstreams]
        plans = [(upstream, plan) for upstream, plan in results if isinstance(plan, Plan)]
        if restrict:
            plans = restrict(plans)
        if not plans:
            # A copy, since the traceback will refer to this object, which keeps the original.
            raise copy(self._failure or self._refusal())
        self._rounds += 1
        return RoutingRequest(
            prepared.request,
            prepared.probed,
            upstreams,
            plans,
            self._turn,
            requeued=self._rounds > 1,
            preferred=preferred,
            busy_since=self._busy_since,
            siblings=prepared.siblings,
        )

    def give_up(self, upstream: Upstream) -> None:
        """Plan for this backend no more."""
        self._upstreams = [each for each in self._upstreams if each is not upstream]
        self._given_up.add(upstream.name)

    def move_to(self, upstreams: Sequence[Upstream]) -> None:
        """Plan for these backends from now on, since the config has been reloaded."""
        self._upstreams = [u for u in upstreams if u.name not in self._given_up]

    def change(self, prepared: PreparedRequest) -> None:
        """Plan for this request from now on, which is the same but for some media."""
        self._prepared = prepared
        self._plans.clear()

    def refused_max_tokens(self, upstream: Upstream) -> int | None:
        """Return the `max_tokens` with which this backend last called the prompt too long."""
        return self._refused_max_tokens.get(upstream)

    def refusals(self) -> dict[str, str]:
        """Return why each backend of the pool cannot take the request, for those that cannot."""
        return {u.name: why for u in self._prepared.pool if (why := self._why_refused(u))}

    def _why_refused(self, upstream: Upstream) -> str | None:
        if upstream.name in self._given_up:
            return "It has failed this request."
        plan = self._plan_for(upstream)
        if isinstance(plan, Plan):
            return None
        # It may have been worded for another backend of the same shape.
        return re.sub(r"backend '[^']*'", "this backend", plan.message)

    def failed(self, upstream: Upstream, plan: Plan, error: BackendError) -> None:
        """Record a failure. Raises `error` if no other attempt could end differently."""
        drop_traceback(error)
        backend = upstream.backend
        failure: GatewayError = error
        if isinstance(error, BackendBusyError):
            now = time.monotonic()
            self._busy_since = self._busy_since or now
            if now - self._busy_since < self._queue_s:
                return
        self._tries[upstream] += 1
        if upstream.capabilities != plan.backend and self._tries[upstream] < MAX_TRIES_A_BACKEND:
            return
        if backend.says_too_long(error):
            if self._can_send_less(upstream, plan, error):
                return
            limit = upstream.capabilities.max_model_len or 0
            failure = ContextError(
                error.message, error.param, tokens=plan.prompt_tokens, limit=limit
            )
        elif _is_final(error) and not backend.capabilities_from_error(error, plan.backend):
            raise error
        self.give_up(upstream)
        self._failure = failure

    def _can_send_less(self, upstream: Upstream, refused: Plan, error: BackendError) -> bool:
        """Prepare a smaller attempt, if there is one: a lower `max_tokens`, and then less media."""
        may_lower = self._prepared.request.task != "completion"
        if refused.max_tokens and may_lower and not blames_prompt(error):
            self._refused_max_tokens[upstream] = refused.max_tokens
            return True
        if upstream in self._too_long:
            return False
        self._too_long.add(upstream)
        self._refused_max_tokens.pop(upstream, None)
        plan = self._plan_for(upstream)  # with a larger estimate for the text
        return isinstance(plan, Plan) and _specs(plan) != _specs(refused)

    def _plan_for(self, upstream: Upstream) -> Plan | InvalidRequestError:
        """Return the plan, which backends of one shape share, or the reason that there is none."""
        backend, cautious = upstream.capabilities, upstream in self._too_long
        key, prepared = (backend.shape, cautious), self._prepared
        if (plan := self._plans.get(key)) is None:
            try:
                plan = make_plan(
                    prepared.request, prepared.probed, prepared.items, backend, cautious=cautious
                )
            except InvalidRequestError as refusal:
                plan = drop_traceback(refusal)
            self._plans[key] = plan
        return plan

    def _refusal(self) -> GatewayError:
        roomiest = _roomiest_first(self._upstreams, self._prepared.probed)[0]
        refusal = self._plan_for(next(u for u in self._upstreams if u.capabilities is roomiest))
        assert isinstance(refusal, GatewayError), "no backend has a plan"
        return refusal


def _specs(plan: Plan) -> list[RenderSpec]:
    return [planned.spec for planned in plan.parts]


def _is_final(error: BackendError) -> bool:
    """Whether any backend would refuse the request too, as after vLLM's 400."""
    return isinstance(error, BackendRefusedError) and error.status in (400, 422) and error.anywhere
