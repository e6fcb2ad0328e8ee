"""With no API key, keep other sites in the user's browser from using the gateway. No I/O.

A page can post a form to any address, which `Origin` and `Sec-Fetch-Site` give away. It can also
point its own DNS name at this machine and so become the same origin, which `Host` gives away.
"""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address

from gateway.core.errors import SiteForbiddenError

_LOCAL_HOSTS = ("localhost", "*.localhost")


def check_site(headers: Mapping[str, str], hosts: Sequence[str], origins: Sequence[str]) -> None:
    """Raise SiteForbiddenError unless the request's host and origin are ours or are allowed."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    name = name.removesuffix(".")
    if name and not (_is_listed(name, (*_LOCAL_HOSTS, *hosts)) or _is_address(name)):
        raise SiteForbiddenError(
            f"With no API key, the gateway does not answer to the name {name[:100]!r}. Start it "
            "with --allowed-host (server.allowed_hosts) for that name, or give it a key."
        )
    site = headers.get("sec-fetch-site")
    if origin is None:
        same_origin = site in (None, "none", "same-origin")
    else:  # a proxy may have rewritten Host, but not the browser's own verdict
        same_origin = site == "same-origin" if site else origin.lower().partition("://")[2] == host
    if not (same_origin or origin in origins or "*" in origins):
        raise SiteForbiddenError(
            f"With no API key, a page at {(origin or 'another site')[:100]} may not use the "
            "gateway. Add its origin to server.cors_origins."
        )


def _is_listed(name: str, hosts: Sequence[str]) -> bool:
    return any(name.endswith(each[1:]) if each[0] == "*" else name == each for each in hosts)


def _is_address(name: str) -> bool:
    """Return whether `name` is an IP address, which DNS rebinding cannot move."""
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
