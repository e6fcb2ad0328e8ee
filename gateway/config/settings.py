"""Every config key, with its type and default. docs/configuration.md explains them."""

from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    DirectoryPath,
    Field,
    IPvAnyNetwork,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gateway.config.access import Host, KeySettings, Origin
from gateway.config.profiles import profile_named
from gateway.config.traits import Traits
from gateway.errors import ConfigError
from gateway.validation import Options

MIB = 1024 * 1024
LOCAL_NAME = "local"
MAX_SCAN_FRAMES = 16_384
Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Decoder = Literal["pyav", "decord"]


def _absolute(path: Path) -> Path:
    # An empty value would otherwise mean the current folder.
    if path == Path():
        raise ValueError("write the folder's full path")
    try:
        return path.expanduser().resolve()
    except RuntimeError:
        raise ValueError("the path cannot be resolved; write it in full") from None


def _existing(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path} is not a folder; create it or correct the path")
    return path


def _needs_extra(module: str, extra: str) -> None:
    try:
        found = find_spec(module)
    except ModuleNotFoundError:  # of a package above it
        found = None
    if found is None:
        raise ValueError(
            f"{module} is not installed; in the project's folder, run: pip install '.[{extra}]'"
        )


Folder = Annotated[Path, AfterValidator(_absolute)]


class BackendSettings(Traits):
    litellm_model: Name | None = None  # before url, whose check depends on it
    url: str = Field("", validate_default=True)
    name: Name | None = None
    serves: Name | None = None
    profile: str | None = None
    api_key: SecretStr | None = None
    priority: int = 0
    fallback: bool = False

    @property
    def label(self) -> str:
        return self.name or self.litellm_model or urlsplit(self.url).netloc

    @property
    def preset(self) -> Traits:
        return profile_named(self.profile).backend if self.profile else Traits()

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.fallback and not self.serves:
            raise ValueError("a fallback needs 'serves': the model name that it stands in for")
        if self.raw_tokens and self.litellm_model:
            raise ValueError("raw_tokens cannot work through litellm; remove it")
        if self.video_as_images and not self.litellm_model:
            raise ValueError("video_as_images is only for a backend with litellm_model; remove it")
        return self

    @field_validator("litellm_model")
    @classmethod
    def _has_litellm(cls, model: str | None) -> str | None:
        if model:
            _needs_extra("litellm", "hosted")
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


class LocalSettings(Options):
    model: Name = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    speech_model: Name = "openai/whisper-base"
    max_frames: PositiveInt = 4


class Sampling(Options):
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: NonNegativeInt | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None


class Alias(Options):
    name: Name
    model: Name
    thinking: bool | None = None
    thinking_budget: NonNegativeInt | None = None
    max_tokens: PositiveInt | None = None
    sampling: Sampling = Sampling()


class VideoSettings(Options):
    fps: PositiveFloat = 2
    max_fps: PositiveFloat = 30
    max_frames: PositiveInt = 256
    max_scan_frames: Annotated[int, Field(gt=0, le=MAX_SCAN_FRAMES)] | None = None
    prune: bool = True
    soundtrack: bool = True
    sampling: Literal["fast", "exact"] = "fast"
    decoder: Decoder = "pyav"

    @field_validator("decoder")
    @classmethod
    def _is_installed(cls, decoder: Decoder) -> Decoder:
        if decoder == "decord":
            _needs_extra("decord", "decord")
        return decoder


class DocumentSettings(Options):
    dpi: Annotated[float, Field(ge=36, le=600)] = 150
    max_pages: PositiveInt = 2000
    max_text_bytes: PositiveInt = 16 * MIB


class SpeechSettings(Options):
    transcribe: bool = True
    segment_s: Annotated[float, Field(ge=2, le=600)] = 30


class CacheSettings(Options):
    dir: Folder | None = None
    memory_bytes: NonNegativeInt = 128 * MIB
    disk_bytes: NonNegativeInt = 4096 * MIB
    max_idle_s: PositiveFloat = 24 * 3600


class FetchSettings(Options):
    enabled: bool = True
    allow_networks: list[IPvAnyNetwork] = Field(default_factory=list)
    allow_folders: list[Annotated[Folder, AfterValidator(_existing)]] = Field(default_factory=list)
    max_bytes: PositiveInt = 16384 * MIB
    timeout_s: PositiveFloat = 900
    silence_s: PositiveFloat = 20


class MediaSettings(Options):
    video: VideoSettings = VideoSettings()
    document: DocumentSettings = DocumentSettings()
    speech: SpeechSettings = SpeechSettings()
    fetch: FetchSettings = FetchSettings()
    cache: CacheSettings = CacheSettings()
    max_pixels: PositiveInt = 150_000_000
    max_duration_s: PositiveFloat = 4 * 3600
    workers: PositiveInt | None = None
    max_queue: PositiveInt = 256
    timeout_s: PositiveFloat = 300
    max_worker_bytes: PositiveInt = 4096 * MIB


class ServerSettings(Options):
    host: Name = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    max_body_bytes: PositiveInt = 512 * MIB
    max_upload_bytes: PositiveInt = 16384 * MIB
    max_text_bytes: PositiveInt = 16 * MIB
    max_requests: PositiveInt = 4096
    spool_dir: DirectoryPath | None = None
    abandoned_s: Annotated[float, Field(ge=1)] = 300
    cors_origins: list[Origin] = Field(default_factory=list)
    allowed_hosts: list[Host] = Field(default_factory=list)
    allow_anonymous: bool = False
    workers: Annotated[int, Field(gt=0, le=256)] = 1
    stall_s: Annotated[float, Field(ge=0.1, le=86400)] = 120
    notice_s: NonNegativeFloat = 0
    drain_s: NonNegativeFloat = 300
    watch_config: bool = False


class RedisSettings(Options):
    url: SecretStr
    prefix: Name = "omni-gateway"
    lease_s: Annotated[float, Field(ge=1, le=3600)] = 15
    timeout_s: PositiveFloat = 2

    @field_validator("url")
    @classmethod
    def _usable(cls, url: SecretStr) -> SecretStr:
        _needs_extra("redis", "redis")
        from redis.asyncio import ConnectionPool

        text = url.get_secret_value().strip()
        try:
            pool = ConnectionPool.from_url(text)
            pool.connection_class(**pool.connection_kwargs)  # which does not connect yet
        except (ValueError, TypeError):
            raise ValueError(
                "write it like redis://:PASSWORD@valkey:6379/0, with any @:/?# in the password "
                "percent-encoded"
            ) from None
        return SecretStr(text)


class TelemetrySettings(Options):
    request_log: bool = True
    traces: bool = False

    @field_validator("traces")
    @classmethod
    def _has_exporter(cls, traces: bool) -> bool:
        if traces:
            _needs_extra("opentelemetry.exporter.otlp.proto.http", "otel")
        return traces


class StoreSettings(Options):
    dir: Folder | None = None
    max_bytes: NonNegativeInt = 65536 * MIB
    max_key_bytes: NonNegativeInt = 32768 * MIB
    ttl_s: Annotated[int, Field(gt=0, le=100 * 365 * 86400)] = 30 * 86400


class Timeouts(Options):
    connect_s: PositiveFloat = 5
    first_token_s: PositiveFloat | None = None
    silence_s: PositiveFloat = 300
    request_s: PositiveFloat = 3600
    keep_alive_s: PositiveFloat = 10
    health_interval_s: PositiveFloat = 2


class RoutingSettings(Options):
    max_queue: NonNegativeInt = 1024
    queue_s: PositiveFloat = 50
    spill_after_s: NonNegativeFloat = 10


class BreakerSettings(Options):
    failures: PositiveInt = 3
    cooldown_s: PositiveFloat = 15


class Settings(Options):
    backends: list[BackendSettings] = Field(default_factory=list)
    local: LocalSettings | None = None
    aliases: list[Alias] = Field(default_factory=list)
    keys: list[KeySettings] = Field(default_factory=list)
    redis: RedisSettings | None = None
    telemetry: TelemetrySettings = TelemetrySettings()
    media: MediaSettings = MediaSettings()
    server: ServerSettings = ServerSettings()
    store: StoreSettings = StoreSettings()
    routing: RoutingSettings = RoutingSettings()
    breaker: BreakerSettings = BreakerSettings()
    timeouts: Timeouts = Timeouts()
    reasoning_field: Literal["both", "reasoning", "reasoning_content"] = "both"
    keep_alive: Literal["comment", "delta"] = "comment"

    @field_validator("aliases")
    @classmethod
    def _plain_aliases(cls, aliases: list[Alias]) -> list[Alias]:
        names = Counter(alias.name for alias in aliases)
        for alias in aliases:
            if names[alias.name] > 1:
                raise ValueError(f"two are called {alias.name!r}; give each its own 'name'")
            if alias.model != alias.name and alias.model in names:
                raise ValueError(f"{alias.name!r} points at another alias; name a backend's model")
        return aliases

    @field_validator("keys")
    @classmethod
    def _distinct_keys(cls, keys: list[KeySettings]) -> list[KeySettings]:
        names, secrets = set[str](), dict[str, str]()
        for key in keys:
            if key.name in names:
                raise ValueError(f"two are called {key.name!r}; give each its own 'name'")
            if (other := secrets.setdefault(key.key, key.name)) != key.name:
                raise ValueError(f"{other!r} and {key.name!r} have the same 'key'; make another")
            names.add(key.name)
        return keys

    @model_validator(mode="after")
    def _suits_its_workers(self) -> Self:
        if self.server.workers == 1:
            return self
        if self.local:
            raise ValueError("server.workers: the built-in model runs in one process; set it to 1")
        if not self.redis and (limited := [key.name for key in self.keys if key.limited]):
            raise ValueError(
                f"server.workers: the key {limited[0]!r} has limits, which several workers count "
                "in Redis; set redis.url, or use one worker"
            )
        return self

    @model_validator(mode="after")
    def _has_distinct_backends(self) -> Self:
        names = [backend.label for backend in self.backends] + [LOCAL_NAME] * bool(self.local)
        if not names:
            raise ValueError(
                "backends: there is none; pass --backend http://gpu:8000/v1 or --local, "
                "or list one under 'backends:' in the file given to --config"
            )
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"backends: {count} are called {name!r}; give each its own 'name'")
        return self
