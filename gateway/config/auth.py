"""The settings that say who may call: API keys, and the hosts and sites of a browser."""

import hashlib
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from gateway.config.fields import Name
from gateway.core.validation import StrictModel

HASHED = "sha256:"
_HOST = r"[\w.-]+|\[[\da-f:]+\]"


def hashed(secret: bytes) -> str:
    """Return the `sha256:HEX` form of an API key.

    It is fast and unsalted, since a key is long and random, and every request pays for this.
    """
    return HASHED + hashlib.sha256(secret).hexdigest()


class KeySettings(StrictModel):
    """One API key and its limits. Validation replaces the key with its hash."""

    name: Annotated[str, Field(coerce_numbers_to_str=True)]
    """The name shown in logs and metrics."""

    key: str
    """The key, or its hash as `sha256:HEX`."""

    models: list[Name] | None = None
    """The names that the key may put in `model`.

    Default: all.
    """

    requests_per_minute: PositiveInt | None = None
    """The most requests a minute."""

    tokens_per_minute: PositiveInt | None = None
    """The most tokens a minute."""

    max_concurrent: PositiveInt | None = None
    """The most requests at once."""

    weight: Annotated[float, Field(ge=0.001, le=1_000_000)] = 1
    """Its [share](routing.md#fair-queueing) of busy backends and media workers, against the other
    keys of its priority.
    """

    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0
    """Its band in the queues. Work with a lower number always goes first."""

    cache_group: Name | None = None
    """Keys with the same group share caches, and so can tell what each other has sent.

    Default: its own.
    """

    metrics: bool = True
    """The key may read `/metrics`."""

    usage: Literal["own", "all"] = "own"
    """Whose usage the key may read: its `own`, or that of `all` keys."""

    @property
    def limited(self) -> bool:
        """Whether the key has any rate or concurrency limit."""
        return bool(self.requests_per_minute or self.tokens_per_minute or self.max_concurrent)

    @field_validator("name")
    @classmethod
    def _loggable(cls, name: str) -> str:
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise ValueError("the name goes in logs; use up to 64 letters, digits and _.@-")
        return name

    @field_validator("key")
    @classmethod
    def _hash(cls, given: str) -> str:
        text = given.strip()
        if text.lower().startswith(HASHED):
            if not re.fullmatch(rf"{HASHED}[0-9a-f]{{64}}", text.lower()):
                raise ValueError(f"write 64 hex digits after {HASHED}, as `omni-gateway key` does")
            return text.lower()
        if not re.fullmatch(r"[!-~]+", text):
            raise ValueError("write ASCII with no spaces; `omni-gateway key NAME` makes a key")
        return hashed(text.encode())


def _origin(text: str) -> str:
    """Normalise an origin to the form that a browser sends, since they are compared as strings."""
    found = re.fullmatch(rf"([a-z][\w+.-]*)://({_HOST})(:\d+)?/?", text.strip().lower())
    if found is None:
        if text == "*":
            return text
        raise ValueError("write an origin like https://chat.example.com, with no path, or '*'")
    scheme, host, port = found.groups("")
    usual = (scheme, port) in (("http", ":80"), ("https", ":443"))
    return f"{scheme}://{host}{'' if usual else port}"


def _host(text: str) -> str:
    """Normalise a host pattern: lower case, with no port or final dot."""
    found = re.fullmatch(rf"(\*|(?:\*\.)?(?:{_HOST}))(?::\d+)?", text.strip().lower())
    if found is None:
        raise ValueError("write a host like gateway.example.com, '*.example.com' or '*'")
    return found[1].removesuffix(".")


Origin = Annotated[str, AfterValidator(_origin)]
Host = Annotated[str, AfterValidator(_host)]
