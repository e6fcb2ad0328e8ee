"""Choose the values that make the examples run on one gateway, for one key. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gateway.config.settings import Settings
from gateway.core.principal import Principal
from gateway.core.request import Json
from gateway.routing.fleet import Fleet
from gateway.routing.upstream import Upstream

_SAMPLE_TTL_S = 3600


@dataclass(frozen=True)
class ExampleValues:
    models: Mapping[str, str]  # for `text`, and for each kind of media that some model takes
    settings: Json  # by the name that stands for each in the examples
    reads_metrics: bool


def choose_values(
    names: Iterable[str], fleet: Fleet, settings: Settings, principal: Principal
) -> ExampleValues:
    """Return the values for this principal. `names` are all that a request's `model` may hold."""
    aliased = {name: alias.model for name, alias in fleet.aliases.items()}
    offers = [
        (name, upstream)
        for name in filter(principal.may_use, names)
        for upstream in fleet.upstreams
        if aliased.get(name, name) in upstream.names
    ]
    models: dict[str, str] = {}
    for name, upstream in sorted(offers, key=lambda offer: _rank(offer[1])):
        limits = upstream.capabilities.limits
        for kind in ("text", *(kind for kind, most in limits.items() if most)):
            models.setdefault(kind, name)
    ttl_s = settings.store.ttl_s
    named = {
        "$ttl_s": ttl_s,
        "$sample_ttl_s": min(ttl_s, _SAMPLE_TTL_S),
        "$completion_window": settings.jobs.completion_windows[0],
    }
    return ExampleValues(models, named, principal.reads_metrics)


def _rank(upstream: Upstream) -> tuple[bool, ...]:
    """Sort key, lowest best: (is not up, is a fallback that may bill, must first be loaded)."""
    return upstream.state != "up", upstream.fallback, upstream.needs_loading
