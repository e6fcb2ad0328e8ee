"""The settings that say who may call: API keys, and the hosts and sites of a browser."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    PositiveInt,
    field_validator,
    model_validator,
)

from gateway.config.fields import Name
from gateway.core.keys import KeyRef, key_id_of, name_id_of, owner_of
from gateway.core.validation import StrictModel

HASHED, OWNER = "sha256:", "owner:"
_HOST = r"[\w.-]+|\[[\da-f:]+\]"


def hashed(secret: bytes) -> str:
    """Return the `sha256:HEX` form of an API key.

    It is fast and unsalted, since a key is long and random, and every request pays for this.
    """
    return HASHED + hashlib.sha256(secret).hexdigest()


def _digest_of(given: str) -> str:
    """Return the `sha256:HEX` of a key that is given as itself or as that."""
    text = given.strip()
    if _is_hashed(text):
        if not re.fullmatch(rf"{HASHED}[0-9a-f]{{64}}", text.lower()):
            raise ValueError(f"write 64 hex digits after {HASHED}, as `omni-gateway key` does")
        return text.lower()
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("write ASCII with no spaces; `omni-gateway key NAME` makes a key")
    return hashed(text.encode())


def _is_hashed(text: str) -> bool:
    return text.lower().startswith(HASHED)


@dataclass(frozen=True)
class EarlierKey:
    """An entry of `replaces`. It holds only hashes, since plain text may be a key or a name."""

    ref: KeyRef
    name_id: str = ""  # only of plain text


def _earlier_key(given: object) -> EarlierKey:
    text = str(given).strip() if type(given) in (str, int) else ""
    if not re.fullmatch(r"\S+", text):
        raise ValueError(f"write one key, its {HASHED}HEX or its name, and several as [one, two]")
    if text.lower().startswith(OWNER):
        if not re.fullmatch(rf"{OWNER}[0-9a-f]{{32}}", text.lower()):
            raise ValueError(f"write 32 hex digits after {OWNER}, as its folder in the store has")
        return EarlierKey(KeyRef(owner=text.lower().removeprefix(OWNER)))
    if _is_hashed(text):
        return EarlierKey(KeyRef(key_id_of(_digest_of(text))))
    return EarlierKey(KeyRef(key_id_of(hashed(text.encode())), owner_of(text)), name_id_of(text))


class KeySettings(StrictModel):
    """One API key and its limits. Validation replaces the key with its hash."""

    name: Annotated[str, Field(coerce_numbers_to_str=True)]
    """The name shown in logs and metrics."""

    key: str
    """The key, or its hash as `sha256:HEX`."""

    replaces: list[Annotated[EarlierKey, PlainValidator(_earlier_key)]] = Field(
        default_factory=list
    )
    """Earlier keys whose files, responses and batches it [takes over](keys.md#rotating-a-key). Each
    is the key itself, its `sha256:HEX`, its name, or `owner:HEX`.
    """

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

    _owner: str = ""

    @property
    def id(self) -> str:
        """The hash by which the store names the key."""
        return key_id_of(self.key)

    @property
    def owner(self) -> str:
        """Its owner in the store. That is empty if the config has only the key's hash."""
        return self._owner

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
        return _digest_of(given)

    @field_validator("replaces", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> object:
        return given if isinstance(given, list | tuple) else [given]

    @model_validator(mode="wrap")
    @classmethod
    def _with_owner(cls, given: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Keep the owner of a key that is spelled out, which its hash cannot give."""
        key = validate(given)
        if isinstance(given, dict) and not _is_hashed(text := str(given["key"]).strip()):
            key._owner = owner_of(text)
        return key

    @model_validator(mode="after")
    def _replaces_others(self) -> Self:
        if any(entry.ref.key_id == self.id for entry in self.replaces):
            raise ValueError("'replaces' has this key itself; put the new key in 'key'")
        return self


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
