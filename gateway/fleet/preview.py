"""Where a request would go now, and why there and not elsewhere. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.fit.facts import Item
from gateway.fit.plan import Plan
from gateway.fleet.attempts import Attempts
from gateway.fleet.member import Member
from gateway.fleet.router import Bid, Router


@dataclass(frozen=True)
class Preview:
    plan: Plan
    items: Sequence[Item]
    bids: list[tuple[Bid, str]]  # each with the reason that it won or lost
    refusals: dict[str, str]  # by the name of each backend that could not take the request


def preview(router: Router, attempts: Attempts, pool: Sequence[Member], now: float) -> Preview:
    bids = router.bids(attempts, attempts.offers(), now)
    listed = {member for member, _ in router.shortlist(attempts)}
    able = [bid for bid in bids if bid.member in listed]
    free = [bid for bid in able if bid.member.has_room]
    best = router.best(free or able)
    reasons = [
        _won(bid, bids, free) if bid is best else _lost(bid, best, listed=bid.member in listed)
        for bid in bids
    ]
    refusals = {member.name: why for member in pool if (why := attempts.refusal(member))}
    return Preview(best.own_plan, attempts.items, list(zip(bids, reasons, strict=True)), refusals)


def _won(best: Bid, bids: list[Bid], free: list[Bid]) -> str:
    if not free:
        return "Every suitable backend is full, so the request would wait for this one."
    if len(bids) == 1:
        return "It is the only backend that can take the request."
    if len(free) == 1:
        if all(bid.plan.loss > best.plan.loss for bid in bids if bid is not best):
            return "It loses least of the request."
        return "It is the only suitable backend that is ready."
    if best.finish_s <= min(bid.finish_s for bid in free):
        return "It is expected to finish soonest."
    if best.score > min(bid.score for bid in free):
        return "It has priority, and the wait there is short."
    return "Its caches already hold this conversation or its media."


def _lost(bid: Bid, best: Bid, *, listed: bool) -> str:
    member = bid.member
    if not listed:
        causes = (
            (not member.up and best.member.up, "It is down."),
            (not bid.plan.text_fits, "The text may not fit its context."),
            (member.breaker.open, "It has been failing."),
            (member.fallback, "It is only a fallback."),
            (bid.plan.loss > best.plan.loss, "It would lose more of the request."),
        )
        return next((why for holds, why in causes if holds), "It cannot do all that is asked.")
    if not member.has_room:
        return "It is full."
    if member.priority > best.member.priority:
        return "It has a later priority."
    if bid.finish_s > best.finish_s:
        return "It is expected to take longer."
    return "It would gain too little over the chosen one."
