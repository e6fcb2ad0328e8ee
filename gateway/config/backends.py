"""The settings that say what is served: backends, the built-in model and aliases."""

from typing import Annotated, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gateway.config.capabilities import PartialCapabilities
from gateway.config.fields import Name, require_extra
from gateway.config.profiles import profile_named
from gateway.core.errors import ConfigError
from gateway.core.validation import StrictModel


def label_for(server: str, model: str | None) -> str:
    """Return the name of one of a server's models as a backend. It must fit in a header."""
    return f"{server}/{quote(model, safe='/:@+')}" if model else server


class BackendSettings(PartialCapabilities):
    """One entry of `backends`: how to reach a server, and its configured capabilities."""

    litellm_model: Name | None = None  # before url, whose check depends on it
    """Makes this [another provider](backends.md#other-providers), for which `url` is optional."""

    url: str = Field("", validate_default=True)
    """The API's base URL. `/v1` is added if it has no path.

    Default: required, except with `litellm_model`.
    """

    name: Name | None = None
    """The name shown to clients and in logs.

    Default: `litellm_model`, or else the host and port, with `model` if that is set.
    """

    model: Name | None = None
    """The one to use of [a server's models](backends.md#several-models).

    Default: all of them.
    """

    serves: Name | None = None
    """A model name for clients. Backends that share it, or a model id, form a pool."""

    profile: str | None = None
    """A [preset](backends.md#profiles-and-recipes) for the backend's capabilities."""

    api_key: SecretStr | None = None
    """Sent to this backend as a bearer token."""

    priority: int = 0
    """A lower number is [used first](routing.md#priority-and-fallbacks)."""

    fallback: bool = False
    """Use it only when nothing else can take a request. Needs `serves`."""

    drain: bool = False
    """Send it [no new requests](routing.md#draining)."""

    @property
    def label(self) -> str:
        """The name by which clients and logs know this backend."""
        host = urlsplit(self.url).netloc
        return self.name or self.litellm_model or label_for(host, self.model)

    @property
    def preset(self) -> PartialCapabilities:
        """The capabilities from the backend's profile, all unset if it has none."""
        return profile_named(self.profile).backend if self.profile else PartialCapabilities()

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.fallback and not self.serves:
            raise ValueError("a fallback needs 'serves': the model name that it stands in for")
        if self.raw_tokens and self.litellm_model:
            raise ValueError("raw_tokens cannot work through litellm; remove it")
        if self.video_as_images and not self.litellm_model and self.server in (None, "vllm"):
            raise ValueError(
                "video_as_images is only for a backend with litellm_model or another server than "
                "vllm; remove it, or set server"
            )
        if self.litellm_model and (key := "server" if self.server else self.model and "model"):
            raise ValueError(f"litellm_model already names the {key}; remove {key}")
        return self

    @field_validator("litellm_model")
    @classmethod
    def _has_litellm(cls, model: str | None) -> str | None:
        if model:
            require_extra("litellm", "hosted")
        return model

    @field_validator("url")
    @classmethod
    def _api_base(cls, url: str, info: ValidationInfo) -> str:
        hosted = info.data.get("litellm_model", True)  # absent if it was refused
        if not url:
            if hosted:
                return url
            raise ValueError("this key is required; add it")
        example = "write it like http://gpu:8000/v1"
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            raise ValueError(f"the host or port is not valid; {example}") from None
        if not usable or parts.query or parts.fragment or " " in parts.netloc:
            raise ValueError(f"not an http or https base URL; {example}")
        if parts.username is not None:
            raise ValueError("take the credentials out of the URL and set api_key")
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(path=path if hosted else path or "/v1").geturl()

    @field_validator("name", "litellm_model")
    @classmethod
    def _fits_a_header(cls, name: str | None) -> str | None:
        if name and not (name.isascii() and name.isprintable() and name == name.strip()):
            raise ValueError("the name goes in a header; use plain ASCII with no outer spaces")
        return name

    @field_validator("api_key")
    @classmethod
    def _one_line(cls, key: SecretStr | None) -> SecretStr | None:
        # Secrets read from files often end in a newline, and an empty default means no key.
        text = key.get_secret_value().strip() if key else ""
        if not text.isprintable():
            raise ValueError("the key holds a line break or control character; remove it")
        return SecretStr(text) if text else None

    @field_validator("profile")
    @classmethod
    def _known_profile(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                profile_named(name)
        except ConfigError as error:
            raise ValueError(str(error)) from None  # so that the message gets the key's path
        return name


class LocalSettings(StrictModel):
    """The built-in CPU model."""

    model: Name = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    """The SmolVLM2 model that sees and answers, by name or as a folder."""

    speech_model: Name = "openai/whisper-base"
    """The Whisper model that transcribes, by name or as a folder."""

    max_frames: PositiveInt = 4
    """The most frames from one video."""

    dtype: Literal["float32", "bfloat16"] = "float32"
    """SmolVLM2's precision. `bfloat16` is faster on a CPU that has instructions for it, and much
    slower on others.
    """


class Sampling(StrictModel):
    """An alias's sampling defaults."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """Replaces the [family's default](requests.md#defaults) temperature.

    Default: the family's.
    """

    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Replaces the family's default `top_p`.

    Default: the family's.
    """

    top_k: NonNegativeInt | None = None
    """Replaces the family's default `top_k`.

    Default: the family's.
    """

    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    """Replaces the family's default `presence_penalty`.

    Default: the family's.
    """


class Alias(StrictModel):
    """Another name for a model, with defaults for the requests that use it."""

    name: Name
    """The new model name."""

    model: Name
    """The pool or model id that it stands for."""

    thinking: bool | None = None
    """Whether the model thinks when the client does not say."""

    thinking_budget: NonNegativeInt | None = None
    """The reasoning budget, in tokens, when the client does not say."""

    max_tokens: PositiveInt | None = None
    """The most tokens to generate, when the client does not say."""

    search: bool = False
    """Whether the model searches long videos when the client does not say."""

    sampling: Sampling = Sampling()
