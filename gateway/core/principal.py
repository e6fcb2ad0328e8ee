"""Who sent a request, and what they may use."""

from dataclasses import dataclass
from typing import Literal

from gateway.core.errors import InvalidRequestError, ModelForbiddenError, UnavailableError
from gateway.core.fairness import Tenant

BATCH_BAND = 10_000_000  # added to a key's priority, which puts its batches after every key
# A client waits for a live request, so that may be refused. The others wait their turn.
RequestMode = Literal["live", "background", "batch"]


@dataclass(frozen=True, slots=True)
class Principal:
    """The result of authentication. Nothing after it reads a credential again."""

    name: str = ""  # of the API key; empty on a gateway that has no keys
    owner: str = ""  # of stored files and responses
    models: tuple[str, ...] | None = None  # None allows all
    reads_metrics: bool = True
    reads_usage: bool = True  # of every key, and not only its own
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    max_concurrent: int | None = None
    weight: float = 1
    priority: int = 0
    cache_scope: str = ""  # no cache is shared between scopes; empty on a gateway that has no keys
    key_id: str = ""  # by which a stored job names its key; it authenticates nobody
    earlier_owners: tuple[str, ...] = ()  # of the keys that this one replaces
    owners_known: bool = True  # false until the store has said which those are
    mode: RequestMode = "live"
    batch_id: str = ""  # of the batch that a line belongs to, whose lines share their downloads

    @property
    def tenant(self) -> Tenant:
        return Tenant(self.name, self.weight, self.priority + BATCH_BAND * (self.mode == "batch"))

    @property
    def owners(self) -> tuple[str, ...]:
        """Whose entries it may use. New ones go to the first."""
        if not self.owners_known:  # or an entry that exists would be a 404
            raise UnavailableError(
                "The gateway has not yet read from its store what this key takes over "
                "(keys.replaces). Try again. If this lasts, check store.dir or store.url."
            )
        return self.owner, *self.earlier_owners

    @property
    def limited(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute or self.max_concurrent)

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models

    def model_for(self, asked: str | None) -> str | None:
        """Return the model to use, or raise if it is not allowed.

        A name is refused alike whether or not it is served, so a key learns of no other model.
        """
        if self.models is None or asked in self.models:
            return asked
        if not self.models:
            raise ModelForbiddenError(f"The key {self.name!r} may use no model.", "model")
        choices = f"Use one of: {', '.join(self.models)}."
        if asked:
            raise ModelForbiddenError(
                f"The key {self.name!r} may not use the model {asked[:200]!r}. {choices}", "model"
            )
        if len(self.models) > 1:
            raise InvalidRequestError(f"model is required here. {choices}", "model")
        return self.models[0]


ANONYMOUS = Principal()  # for the gateway's own work, such as the doctor's
