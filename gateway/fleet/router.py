"""Of the backends that would serve a request best, pick the soonest to finish it. No I/O."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from gateway.chat.request import ChatRequest
from gateway.fit.plan import Plan
from gateway.fleet.attempts import Attempts
from gateway.fleet.load import Load, Ticket
from gateway.fleet.member import Member
from gateway.fleet.pace import Costs
from gateway.fleet.warmth import Marks, Warm, Warmth

THOUGHT_TOKENS, ANSWER_TOKENS = 1000, 300  # first guesses at a reply's length
LENGTH_WEIGHT = 0.05
# A forecast is rough, so a warm backend must lose clearly before a conversation leaves it.
HOME_SHARE, HOME_S = 0.85, 0.25
ENCODER_SHARE = 0.5  # of a media token's cost, which vLLM saves even with no prefix cache
RETRY_PICKS, RETRY_S = 100, 60


@dataclass(slots=True)
class Bid:
    member: Member
    plan: Plan
    costs: Costs
    new_tokens: float  # of the prompt, that no cache there holds
    wait_s: float
    finish_s: float
    score: float

    @property
    def own_plan(self) -> Plan:
        """`plan` may have been made for another backend of the same shape."""
        plan, own = self.plan, self.member.capabilities
        return plan if plan.backend is own else replace(plan, backend=own)


@dataclass(eq=False, slots=True)
class Job:
    """A request that holds one of a backend's places."""

    member: Member
    plan: Plan
    ticket: Ticket
    attempts: Attempts
    marks: Marks | None = None


class Router:
    def __init__(self, spill_after_s: float) -> None:
        self.spill_after_s = spill_after_s
        self.warmth = Warmth()
        self._lengths: dict[bool, float] = {True: THOUGHT_TOKENS, False: ANSWER_TOKENS}
        self._replies = {True: 0, False: 0}
        self._picks = 0
        # By load, which a reload hands on, and weakly, since the router outlasts any backend.
        self._last_picked: WeakKeyDictionary[Load, tuple[int, float]] = WeakKeyDictionary()

    def shortlist(self, attempts: Attempts) -> list[tuple[Member, Plan]]:
        """The backends of the best rank, whether or not they have room."""
        offers = attempts.offers()
        if len(offers) == 1:
            return offers
        fits = {id(plan): plan for _, plan in offers}
        merits = {key: _merits(attempts, plan) for key, plan in fits.items()}
        # What matters before speed does, in order.
        ranks = [
            (not m.up, not plan.text_fits, m.breaker.open, m.fallback, merits[id(plan)])
            for m, plan in offers
        ]
        best = min(ranks)
        return [offer for offer, rank in zip(offers, ranks, strict=True) if rank == best]

    def bids(self, attempts: Attempts, offers: list[tuple[Member, Plan]], now: float) -> list[Bid]:
        request = attempts.request
        warmth = self.warmth.look_up(attempts.fingerprint, now) if attempts.had_choice else {}
        plans = {id(plan): plan for _, plan in offers}
        lengths = {key: self._length(request, plan) for key, plan in plans.items()}
        hopes = self._hopes(attempts.members, now)
        bids = []
        for member, plan in offers:
            load, warm = member.load, warmth.get(member.caches)
            costs = hopes.get(member) or load.pace.costs
            new = plan.prompt_tokens - (_cached(warm, plan, member) if warm else 0)
            wait_s, finish_s = load.forecast(costs, new, lengths[id(plan)], request.n, now)
            score = finish_s
            if warm and warm.home:
                score = finish_s * HOME_SHARE - HOME_S / (1 + load.requests)
            bids.append(Bid(member, plan, costs, new, wait_s, finish_s, score))
        return bids

    def best(self, bids: list[Bid]) -> Bid:
        """The first priority in which the wait is short enough, or else the soonest of all."""
        soonest: dict[int, Bid] = {}
        for bid in bids:
            rival = soonest.get(bid.member.priority)
            if rival is None or bid.score < rival.score:
                soonest[bid.member.priority] = bid
        for priority in sorted(soonest):
            if soonest[priority].wait_s <= self.spill_after_s:
                return soonest[priority]
        return min(soonest.values(), key=lambda bid: bid.score)

    def place(
        self, attempts: Attempts, offers: list[tuple[Member, Plan]], now: float
    ) -> Job | None:
        """Take a place on the best of `offers` that has room."""
        free = [offer for offer in offers if offer[0].has_room]
        if not free:
            return None
        return self.start(attempts, self.best(self.bids(attempts, free, now)), now)

    def start(self, attempts: Attempts, bid: Bid, now: float) -> Job:
        member = bid.member
        plan = bid.own_plan
        if bid.costs is not member.load.pace.costs:
            member.load.pace.start_from(bid.costs)
        self._picks += 1
        self._last_picked[member.load] = self._picks, now
        marks = None
        if attempts.had_choice:
            marks = attempts.fingerprint.marks({piece.part.stored.digest for piece in plan.pieces})
            self.warmth.remember(marks, member.caches, now)
        ticket = member.load.admit(bid.new_tokens, attempts.request.n, now)
        return Job(member, plan, ticket, attempts, marks)

    def succeeded(self, job: Job, tokens: int, now: float, *, timed: bool = True) -> None:
        """`timed` is false if the client read so slowly that the time says nothing."""
        job.member.breaker.succeeded()
        steps = tokens / job.ticket.sequences
        if steps and timed:
            job.member.load.finish(job.ticket, steps, now)
        if steps and not job.attempts.request.fields.get("ignore_eos"):
            thinking = bool(job.plan.generation.thinking)
            self._replies[thinking] += 1
            weight = max(LENGTH_WEIGHT, 1 / self._replies[thinking])
            self._lengths[thinking] += weight * (steps - self._lengths[thinking])

    def typical_s(self, member: Member, now: float) -> float:
        """How long an ordinary reply takes there now."""
        load = member.load
        return load.forecast(load.pace.costs, 0, max(self._lengths.values()), 1, now)[1]

    def _length(self, request: ChatRequest, plan: Plan) -> float:
        if plan.max_tokens and request.fields.get("ignore_eos"):
            return plan.max_tokens
        usual = self._lengths[bool(plan.generation.thinking)]
        return min(usual, plan.max_tokens or usual)

    def _hopes(self, pool: list[Member], now: float) -> dict[Member, Costs]:
        """Hopeful costs for backends that only a request could show to be fast.

        One with no profile is first taken to match the best of its pool. One that has long been
        passed over gets another chance, so that a slow spell is not held against it for ever.
        """
        hopes, unknown, known = {}, [], []
        long_ago = self._picks - RETRY_PICKS * len(pool), now - RETRY_S
        for member in pool:
            pace, last = member.load.pace, self._last_picked.get(member.load)
            forgotten = last and last[0] < long_ago[0] and last[1] < long_ago[1]
            if not pace.informed and (last is None or forgotten):
                unknown.append(member)
            elif forgotten:
                hopes[member] = Costs(*map(min, pace.first, pace.costs))
            else:
                known.append(pace.costs)
        if unknown and known:
            best = Costs(*(0.99 * cost for cost in min(known, key=lambda costs: costs.step)))
            hopes |= dict.fromkeys(unknown, best)
        return hopes


def _merits(attempts: Attempts, plan: Plan) -> tuple[bool, float]:
    """Whether a call that is demanded cannot be forced, and what is lost."""
    request = attempts.request
    unforced = request.must_call and not plan.backend.tool_parser
    if request.wishes.prefer == "whole":
        return unforced, plan.loss
    # Speed is worth thinning, but not a model that never sees the latest media.
    return unforced, bool(plan.omitted) and plan.omitted[-1] is attempts.probed[-1]


def _cached(warm: Warm, plan: Plan, member: Member) -> float:
    media = sum(piece.tokens for piece in plan.pieces if piece.part.stored.digest in warm.media)
    # Omitting old media rewrites the prompt from near its start.
    if member.beliefs.traits.prefix_caching is False or plan.omitted:
        return media * ENCODER_SHARE
    text = plan.prompt_tokens - sum(piece.tokens for piece in plan.pieces)
    return media + text * warm.text_share
