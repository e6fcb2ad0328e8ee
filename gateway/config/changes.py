"""Checks on valid settings: whether they are safe to serve, and to reload. No I/O."""

from operator import attrgetter

from gateway.config.load import KEYS_VARIABLE
from gateway.config.settings import Settings
from gateway.core.errors import ConfigError

RESTART_KEYS = (
    "server.host",
    "server.port",
    "server.workers",
    "server.stall_s",
    "server.trusted_proxies",
    "local",
    "redis",
    "telemetry.traces",
)


def check_exposure(settings: Settings, *, loopback: bool) -> None:
    """Raise ConfigError if the gateway would be open to the network by accident."""
    if not (loopback or settings.keys or settings.server.allow_anonymous):
        raise ConfigError(
            f"anyone who can reach {settings.server.host} could use the gateway, since it has no "
            f"API key; make one with `omni-gateway key NAME` and put it in {KEYS_VARIABLE} or "
            "the config, or pass --allow-anonymous"
        )


def check_reload(old: Settings, new: Settings) -> None:
    """Raise ConfigError if `new` needs a restart, or drops the last API key by accident."""
    if changed := [key for key in RESTART_KEYS if attrgetter(key)(old) != attrgetter(key)(new)]:
        raise ConfigError(f"{', '.join(changed)}: a change needs a restart")
    # Even on loopback, where a proxy may be in front. A truncated file can look like this.
    if old.keys and not (new.keys or new.server.allow_anonymous):
        raise ConfigError("keys: none is left; keep one, or set server.allow_anonymous")
