"""What routing is told about a request: a plan for each backend that could take it."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gateway.core.principal import ANONYMOUS, Principal
from gateway.core.request import Request
from gateway.media.types import ProbedMedia
from gateway.planning.capabilities import CacheSizes
from gateway.planning.plan import Plan
from gateway.routing.fingerprint import Fingerprint, PlannedPrompt, fingerprint, locate
from gateway.routing.upstream import Upstream
from gateway.workers.offload import SMALL_BYTES, offload

Plans = list[tuple[Upstream, Plan]]  # backends of one shape share a plan
LONG_PROMPT_TOKENS = 2048  # a hit on a shorter one changes its prefill time too little to matter
ESTIMATE_MARGIN = 2  # a text may have this many times the tokens that we estimate


@dataclass(eq=False, slots=True)
class Turn:
    """A model call's place in the queue, which it keeps through all its attempts."""

    principal: Principal = ANONYMOUS
    arrived: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class RoutingRequest:
    """One attempt to route a request, with a plan for each backend that could take it."""

    request: Request
    probed: Sequence[ProbedMedia]
    upstreams: Sequence[Upstream]  # all that were planned for, with those that have no plan
    plans: Plans  # never empty
    turn: Turn = field(default_factory=Turn)
    requeued: bool = False  # it has been in the queue or held a slot before
    preferred: Upstream | None = None  # its media was rendered for a slot that it gave back here
    busy_since: float | None = None  # when a backend first refused it as busy
    siblings: Counter[Upstream] | None = None  # where the other calls of its flow have gone

    def __post_init__(self) -> None:
        self.mode = self.turn.principal.mode
        self.planned_at = time.monotonic()
        self._planned_for = [upstream.capabilities for upstream in self.upstreams]
        self._prompts: dict[int, PlannedPrompt] = {}

    @property
    def outdated(self) -> bool:
        """Whether a backend's capabilities have changed since the plans were made."""
        return self._planned_for != [upstream.capabilities for upstream in self.upstreams]

    @property
    def had_choice(self) -> bool:
        """Whether there was more than one backend from the start, so that affinity matters."""
        return len(self.upstreams) > 1 or self.requeued

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.request, self.probed, self.turn.principal.cache_scope)

    async def hash_ahead(self) -> None:
        """Take a long prompt's fingerprint off the event loop, before the router asks for it."""
        if (size := self.request.text_bytes) > SMALL_BYTES and "fingerprint" not in vars(self):
            scope = self.turn.principal.cache_scope
            self.fingerprint = await offload(size, fingerprint, self.request, self.probed, scope)

    def with_free_slot(self, plans: Plans) -> Plans:
        """Return those of `plans` whose backend has a slot for this request."""
        return [pair for pair in plans if pair[0].has_slot_for(self.mode)]

    def may_hit(self, plan: Plan, sizes: CacheSizes) -> bool:
        """Whether caches of these sizes could hold enough of a plan to be worth hashing it."""
        if self.request.other_prompt_tokens:  # a batch of completions, which has no one prefix
            return False
        fills_block = 0 < sizes.block_tokens < plan.prompt_tokens * ESTIMATE_MARGIN
        matters = self.had_choice or plan.prompt_tokens >= LONG_PROMPT_TOKENS
        return bool(plan.parts and sizes.encoder_tokens) or (fills_block and matters)

    def prompt(self, plan: Plan) -> PlannedPrompt:
        """Return the prefixes and media of one of `plans`."""
        if id(plan) not in self._prompts:
            self._prompts[id(plan)] = locate(self.fingerprint, plan)
        return self._prompts[id(plan)]
