"""One request's use of its key: let in before its body, charged for its prompt, then settled."""

import secrets

from gateway.access.ledger import Ledger
from gateway.access.rates import Charge, Standing, cost_s, rate_headers, refusal
from gateway.config.access import KeySettings
from gateway.errors import RateLimitError


class Account:
    """For a key that has limits."""

    def __init__(self, key: KeySettings, ledger: Ledger) -> None:
        self._key = key
        self._ledger = ledger
        self._lease = secrets.token_hex(8)
        self._standing: Standing | None = None
        self._reserved = 0
        self._holds = False
        self.counts_tokens = bool(key.tokens_per_minute)

    @property
    def headers(self) -> dict[str, str]:
        return rate_headers(self._key, self._standing) if self._standing else {}

    async def enter(self, *, needs_tokens: bool) -> None:
        key = self._key
        request_s = cost_s(1, key.requests_per_minute)
        token_s = cost_s(1, key.tokens_per_minute) if needs_tokens else 0
        self._holds = bool(key.max_concurrent)
        try:
            await self._charge(Charge(request_s, needs_s=token_s, slots=key.max_concurrent or 0))
        except RateLimitError:
            self._holds = False
            raise

    async def reserve(self, tokens: int) -> None:
        """Only a request's first prompt can be refused: half a transcript would serve nobody."""
        tokens_s = cost_s(tokens, self._key.tokens_per_minute)
        charge = Charge(tokens_s=tokens_s, needs_s=0 if self._reserved else tokens_s)
        await self._charge(charge, tokens)

    async def leave(self, used: int) -> None:
        """The answer's tokens are known only now, and may leave the key in debt."""
        owed_s = cost_s(used - self._reserved, self._key.tokens_per_minute)
        if owed_s or self._holds:
            charge = Charge(tokens_s=owed_s)
            self._standing = await self._ledger.charge(self._key, self._lease, charge, ends=True)

    async def _charge(self, charge: Charge, tokens: int = 0) -> None:
        self._standing = await self._ledger.charge(self._key, self._lease, charge)
        if self._standing.refused_by:
            raise refusal(self._key, self._standing, charge)
        self._reserved += tokens
