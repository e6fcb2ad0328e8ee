"""What routing is told about a request: a plan for each backend that could take it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gateway.core.request import Request
from gateway.media.types import ProbedMedia
from gateway.planning.plan import Plan
from gateway.routing.affinity import Fingerprint, fingerprint
from gateway.routing.upstream import Upstream

Plans = list[tuple[Upstream, Plan]]  # backends of one shape share a plan


@dataclass(eq=False)
class RoutingRequest:
    """One attempt to route a request, with a plan for each backend that could take it."""

    request: Request
    probed: Sequence[ProbedMedia]
    upstreams: Sequence[Upstream]  # all that were planned for, with those that have no plan
    plans: Plans  # never empty
    priority: int = 0
    arrived: float = field(default_factory=time.monotonic)
    requeued: bool = False  # it has been in the queue or held a slot before
    preferred: Upstream | None = None  # its media was rendered for a slot that it gave back here

    def __post_init__(self) -> None:
        self._planned_for = [upstream.capabilities for upstream in self.upstreams]

    @property
    def outdated(self) -> bool:
        """Whether a backend's capabilities have changed since the plans were made."""
        return self._planned_for != [upstream.capabilities for upstream in self.upstreams]

    @property
    def had_choice(self) -> bool:
        """Whether affinity matters. With one backend from the start, nothing need be hashed."""
        return len(self.upstreams) > 1 or self.requeued

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.request, self.probed)
