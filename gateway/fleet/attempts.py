"""The backends that may still get a request, each with its plan, and when to give up. No I/O."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gateway.chat.request import ChatRequest
from gateway.errors import BackendError, BackendRefusedError, GatewayError, InvalidRequestError
from gateway.fit.capabilities import Capabilities
from gateway.fit.facts import Item, Probed
from gateway.fit.limits import admit
from gateway.fit.plan import Plan, make_plan
from gateway.fleet.member import Member
from gateway.fleet.warmth import Fingerprint, fingerprint

MAX_TRIES_A_BACKEND = 6  # each retry follows something new learned about it


def distinct(members: Sequence[Member]) -> list[Capabilities]:
    """One of each shape, so that a large fleet costs no more than its kinds of backend."""
    return list({m.capabilities.shape: m.capabilities for m in reversed(members)}.values())[::-1]


def screen(
    request: ChatRequest, probed: Sequence[Probed], pool: Sequence[Member]
) -> tuple[list[Member], list[Probed]]:
    """The members whose item limits allow the request, and the media that any of them needs."""
    drop_old = request.wishes.overflow == "drop_oldest"
    able, needed, refusals = set[str](), set[str](), []
    for backend in _roomiest_first(pool, probed):
        try:
            needed.update(entry.part.param for entry in admit(probed, backend, drop_old=drop_old))
            able.add(backend.shape)
        except InvalidRequestError as refusal:
            refusals.append(refusal)
    if not able:
        raise refusals[0]
    members = [member for member in pool if member.capabilities.shape in able]
    return members, [entry for entry in probed if entry.part.param in needed]


def _roomiest_first(pool: Sequence[Member], probed: Sequence[Probed]) -> list[Capabilities]:
    """So that a refusal quotes the most generous limit."""
    counts = Counter(entry.kind for entry in probed)

    def room(backend: Capabilities) -> tuple[int, int, int]:
        taken = sum(min(counts[kind], limit) for kind, limit in backend.limits.items())
        pages = backend.limits["image"] if counts["document"] else 0
        return taken, pages, backend.trusted_context or backend.max_model_len or 0

    return sorted(distinct(pool), key=room, reverse=True)


class Attempts:
    """One request's way through its pool."""

    def __init__(
        self,
        request: ChatRequest,
        probed: Sequence[Probed],
        items: Sequence[Item],
        members: Sequence[Member],
    ) -> None:
        self.request = request
        self.probed = probed
        self.members = list(members)
        self.items = items
        self._plans: dict[tuple[str, bool], Plan | InvalidRequestError] = {}
        self._tries: Counter[Member] = Counter()
        self._too_long: set[Member] = set()
        self._failure: GatewayError | None = None

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.request, self.probed)

    @property
    def retrying(self) -> bool:
        return bool(self._tries)

    @property
    def had_choice(self) -> bool:
        """With one backend from the start, there is no reason to hash the conversation."""
        return len(self.members) > 1 or self.retrying

    def offers(self) -> list[tuple[Member, Plan]]:
        """Members of one shape share a plan. With none, raises the error for the client."""
        planned = [(member, self._shared_plan(member)) for member in self.members]
        if offers := [(member, plan) for member, plan in planned if isinstance(plan, Plan)]:
            return offers
        if self._failure:
            raise self._failure
        roomiest = _roomiest_first(self.members, self.probed)[0].shape
        raise next(
            refusal
            for member, refusal in planned
            if isinstance(refusal, GatewayError) and member.capabilities.shape == roomiest
        )

    def refusal(self, member: Member) -> str | None:
        """Why this one could not take the request."""
        plan = self._shared_plan(member)
        if isinstance(plan, Plan):
            return None
        # It may have been worded for another backend of the same shape.
        return re.sub(r"backend '[^']*'", "this backend", plan.message)

    def failed(self, member: Member, plan: Plan, error: BackendError) -> None:
        """Raises `error` if no other attempt could end differently."""
        self._tries[member] += 1
        if member.capabilities != plan.backend and self._tries[member] < MAX_TRIES_A_BACKEND:
            return
        if member.backend.says_too_long(error):
            if member not in self._too_long:
                self._too_long.add(member)
                if self._caution_helps(member, plan):
                    return
        elif _is_final(error) and not member.backend.lesson(error, plan.backend):
            raise error
        self.members.remove(member)
        self._failure = error

    def _shared_plan(self, member: Member) -> Plan | InvalidRequestError:
        backend, cautious = member.beliefs.capabilities, member in self._too_long
        key = backend.shape, cautious
        if (plan := self._plans.get(key)) is None:
            try:
                plan = make_plan(self.request, self.probed, self.items, backend, cautious=cautious)
            except InvalidRequestError as refusal:
                plan = refusal
            self._plans[key] = plan
        return plan

    def _caution_helps(self, member: Member, refused: Plan) -> bool:
        plan = self._shared_plan(member)
        if not isinstance(plan, Plan):
            return False
        before, after = ([piece.form for piece in each.pieces] for each in (refused, plan))
        return (after, plan.max_tokens) != (before, refused.max_tokens)


def _is_final(error: BackendError) -> bool:
    """vLLM's 400 is about the request, and would be the same anywhere."""
    return isinstance(error, BackendRefusedError) and error.status in (400, 422) and error.anywhere
