"""The root of the config, `Settings`, and its server sections.

The string under a field is that key's description. scripts/make_references.py copies it to
docs/configuration.md, so it is Markdown, with links relative to docs/. Where an unset key's value
is worked out later, a last paragraph that starts with "Default:" says what it comes to.
"""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import (
    DirectoryPath,
    Field,
    IPvAnyNetwork,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from gateway.config.auth import Host, KeySettings, Origin
from gateway.config.backends import Alias, BackendSettings, LocalSettings
from gateway.config.fields import MIB, Folder, Name, require_extra
from gateway.config.jobs import JobSettings
from gateway.config.media import MediaSettings
from gateway.config.rotation import resolve_rotations
from gateway.core.keys import KeyHistory
from gateway.core.s3_urls import split_url
from gateway.core.validation import StrictModel

LOCAL_NAME = "local"


class ServerSettings(StrictModel):
    """The HTTP server: its address, its limits, and how it stops and reloads."""

    host: Name = "127.0.0.1"
    """The address to listen on."""

    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """The port to listen on. 0 picks a free one."""

    max_body_bytes: PositiveInt = 512 * MIB
    """The largest JSON body."""

    max_upload_bytes: PositiveInt = 16384 * MIB
    """The largest form, with its files."""

    max_text_bytes: PositiveInt = 16 * MIB
    """The largest body, not counting its media."""

    max_requests: PositiveInt = 4096
    """Requests at once, before a 503. Keys [share them](keys.md#a-full-gateway)."""

    spool_dir: DirectoryPath | None = None
    """Where bodies and media wait. A request's files go when it ends.

    Default: the system's.
    """

    abandoned_s: Annotated[float, Field(ge=1)] = 300
    """When a killed gateway's temporary files are deleted. Where folders are shared, keep it above
    the volume's attribute caching.
    """

    cors_origins: list[Origin] = Field(default_factory=list)
    """Sites whose pages may call the gateway, such as `[https://chat.example.com]`, or `["*"]` for
    any.
    """

    allowed_hosts: list[Host] = Field(default_factory=list)
    """[More names to answer to](keys.md#with-no-keys) when there is no key, such as `[gateway,
    "*.example.com"]`, or `["*"]` for any.
    """

    allow_anonymous: bool = False
    """Listen beyond loopback with no API key."""

    workers: Annotated[int, Field(gt=0, le=256)] = 1
    """The number of [server processes](operations.md#workers-and-replicas)."""

    stall_s: Annotated[float, Field(ge=0.1, le=86400)] = 120
    """The longest wait for a client's headers, or for it to take more of a reply. A body may
    stall for this long too, up to 60 s.
    """

    min_body_bytes_per_s: NonNegativeInt = 500
    """A body that arrives [more slowly](operations.md#limits) is a 408. 0 allows any rate."""

    trusted_proxies: list[IPvAnyNetwork] | None = None
    """The addresses and networks whose [`X-Forwarded-For`](operations.md#behind-a-proxy) is
    believed, such as `[10.0.0.0/8]`.

    Default: `FORWARDED_ALLOW_IPS`, or else loopback.
    """

    notice_s: NonNegativeFloat = 0
    """For how long new requests are still served after [SIGTERM](operations.md#stopping)."""

    drain_s: NonNegativeFloat = 300
    """How long running requests get after that."""

    watch_config: bool = False
    """Reload when the config file changes."""


class RedisSettings(StrictModel):
    """The Redis through which replicas share limits and routing state."""

    url: SecretStr
    """A `redis://`, `rediss://` or `unix://` URL. Needs the extra `redis`."""

    prefix: Name = "omni-gateway"
    """Starts every Redis key. Gateways with one prefix act as one."""

    lease_s: Annotated[float, Field(ge=1, le=3600)] = 15
    """For how long a dead process keeps its slots, both an API key's and a backend's."""

    timeout_s: PositiveFloat = 2
    """The longest wait for Redis, before counts become local."""

    @field_validator("url")
    @classmethod
    def _usable(cls, url: SecretStr) -> SecretStr:
        require_extra("redis", "redis")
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


class TelemetrySettings(StrictModel):
    """What is recorded about each request, besides metrics."""

    request_log: bool = True
    """Write [a line for each request](monitoring.md#the-request-log)."""

    traces: bool = False
    """Export [spans](monitoring.md#traces), with the extra `otel`."""

    @field_validator("traces")
    @classmethod
    def _has_exporter(cls, traces: bool) -> bool:
        if traces:
            require_extra("opentelemetry.exporter.otlp.proto.http", "otel")
        return traces


class StoreSettings(StrictModel):
    """Where uploads and stored responses are kept, and for how long."""

    dir: Folder | None = None
    """The folder of [uploads and responses](storage.md). The default follows `XDG_DATA_HOME`.

    Default: `~/.local/share/omni-gateway/store`.
    """

    url: str | None = None
    """A [bucket](s3.md) to hold them, as `s3://bucket/prefix`. It needs the extra `s3`. `dir` then
    holds only files in transit and local copies, and replicas need not share it.
    """

    cache_bytes: NonNegativeInt = 8192 * MIB
    """With `url`, the size of the local copies of the files that were last used. 0 keeps none."""

    max_bytes: NonNegativeInt = 65536 * MIB
    """The most that is stored in all. 0 stores nothing."""

    max_key_bytes: NonNegativeInt = 32768 * MIB
    """The most that is stored for one API key. 0 stores nothing."""

    ttl_s: Annotated[int, Field(gt=0, le=100 * 365 * 86400)] = 30 * 86400
    """How long a new upload or response is kept."""

    @field_validator("url")
    @classmethod
    def _is_bucket(cls, url: str | None) -> str | None:
        if url:
            split_url(url)
            require_extra("obstore", "s3")
        return url or None  # as `${STORE_URL:-}` leaves it


class Timeouts(StrictModel):
    """Time limits on requests and on calls to backends."""

    connect_s: PositiveFloat = 5
    """The longest wait to connect to a backend."""

    first_token_s: PositiveFloat | None = None
    """The longest wait for the [first token](routing.md#time-limits), on top of the time to read
    the prompt.

    Default: `silence_s`.
    """

    silence_s: PositiveFloat = 300
    """The longest wait between the bytes of a backend's stream, after the first token."""

    request_s: PositiveFloat = 3600
    """The longest that a request may take, upload included."""

    keep_alive_s: PositiveFloat = 10
    """The longest silence in a stream to a client."""

    health_interval_s: PositiveFloat = 2
    """The time between health checks."""


class RoutingSettings(StrictModel):
    """How a backend is chosen, and how requests queue for one."""

    policy: Literal["soonest_finish", "least_in_flight"] = "soonest_finish"
    """[How to choose](routing.md#policies) among the backends that serve a request equally well:
    the one forecast to finish first (`soonest_finish`), or the one with the fewest requests in
    flight (`least_in_flight`).
    """

    max_queue: NonNegativeInt = 1024
    """Requests that may wait for a backend, before a 429."""

    queue_s: PositiveFloat = 50
    """The longest wait, before a 503. Keep it under your proxy's idle limit."""

    spill_after_s: NonNegativeFloat = 10
    """The expected wait above which a request moves to the next priority."""

    max_resumes: Annotated[int, Field(ge=0, le=10)] = 2
    """The most times that one stream is resumed on another backend. 0 turns resuming off."""


class BreakerSettings(StrictModel):
    """The circuit breaker of each backend."""

    failures: PositiveInt = 3
    """Failures in a row before a backend is sent a canary request."""

    cooldown_s: PositiveFloat = 15
    """The first wait before a failing backend's next canary request."""


class Settings(StrictModel):
    """The whole config file."""

    backends: list[BackendSettings] = Field(default_factory=list)
    local: LocalSettings | None = None
    aliases: list[Alias] = Field(default_factory=list)
    keys: list[KeySettings] = Field(default_factory=list)
    redis: RedisSettings | None = None
    telemetry: TelemetrySettings = TelemetrySettings()
    media: MediaSettings = MediaSettings()
    server: ServerSettings = ServerSettings()
    store: StoreSettings = StoreSettings()
    jobs: JobSettings = JobSettings()
    routing: RoutingSettings = RoutingSettings()
    breaker: BreakerSettings = BreakerSettings()
    timeouts: Timeouts = Timeouts()
    reasoning_field: Literal["both", "reasoning", "reasoning_content"] = "both"
    """Where a chat reply carries reasoning: `both` fields, or only `reasoning` or
    `reasoning_content` for clients that would show it twice.
    """

    keep_alive: Literal["comment", "delta"] = "comment"
    """A stream's heartbeat: an SSE `comment`, or `delta`, an empty chunk, for clients that do not
    count comments.
    """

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
        if conflicts := resolve_rotations(keys, KeyHistory()).conflicts:
            raise ValueError(conflicts[0])
        return keys

    @model_validator(mode="after")
    def _supports_several_workers(self) -> Self:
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
