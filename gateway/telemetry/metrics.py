"""Prometheus metrics. With several workers, each writes to files that any of them adds up."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    values,
)
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.core.errors import FallbackReason
from gateway.core.telemetry import RequestTelemetry

M = TypeVar("M", Counter, Histogram)
BUCKETS_S = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 3600)
_JOB_ROUTES = ("batch", "background")  # these may wait for hours, which is no client's latency
MultiprocessMode = Literal["livesum", "livemin", "livemostrecent"]
GaugeValues = Mapping[str, Mapping[tuple[str, ...], float]]  # by gauge, and then by labels
_GAUGES: dict[str, tuple[str, tuple[str, ...], MultiprocessMode]] = {
    "requests_running": ("Requests being served", (), "livesum"),
    "queue_depth": ("Requests or media jobs that wait", ("queue",), "livesum"),
    "job_calls_waiting": ("Calls of jobs that wait for a backend", ("mode",), "livesum"),
    "backend_state": ("1 for a backend's present state", ("backend", "state"), "livemostrecent"),
    "backend_in_flight": ("Requests that hold a slot", ("backend",), "livesum"),
    "backend_max_in_flight": ("A backend's slots", ("backend",), "livemostrecent"),
    "redis_up": ("0 while limits are counted locally", (), "livemin"),
    "config_ok": ("0 if the last reload was refused", (), "livemostrecent"),
    "log_lines_dropped": ("Lines lost because nothing read the log", (), "livesum"),
}


class Metrics:
    """One process's metrics. With `shared`, a scrape adds up those of all the workers."""

    def __init__(self, *, shared: bool) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._marker: Path | None = None  # a file that goes when the workers' files do
        if shared:
            self._marker = Path(os.environ["PROMETHEUS_MULTIPROC_DIR"], f"worker-{os.getpid()}")
        self._open()

    def _open(self) -> None:
        """Make every metric. A worker's get new files, and start from zero."""
        self._make_folder()
        if self._marker:
            self._marker.touch()
            values.ValueClass = values.MultiProcessValue()  # type: ignore[no-untyped-call]
        self._registry = self._scraped = CollectorRegistry()
        if self._marker:
            self._scraped = CollectorRegistry()
            MultiProcessCollector(self._scraped, str(self._marker.parent))  # type: ignore[no-untyped-call]
        count, time = self._counter, self._histogram
        self._requests = count("requests", "Requests that ended", "route", "key", "status", "error")
        self._seconds = time("request", "From the headers to the last byte", "route")
        self._stages = time("stage", "A request's time in each stage", "stage")
        self._first_token = time(
            "first_token", "From a stream's headers to its first output", "backend"
        )
        self._backend_calls = count("backend_requests", "Calls to backends", "backend", "error")
        self._tokens = count("tokens", "Tokens read and written", "backend", "modality")
        self._key_tokens = count("key_tokens", "Tokens read and written for a key", "key")
        self._saved = count("tokens_saved", "Media tokens that were not sent", "backend")
        self._frames = count("video_frames", "Frames that were scanned", "fate")
        self._cache = count("cache_lookups", "Uses of the media cache", "stage", "result")
        self._nvdec_jobs = count("nvdec_jobs", "Video jobs that the GPU finished")
        self._nvdec_fallbacks = count("nvdec_fallbacks", "Jobs that it left to software", "reason")
        for reason in get_args(FallbackReason):  # from 0, or a rate would miss the first
            self._nvdec_fallbacks(reason)
        self._repairs = count("repairs", "Requests that had a repair", "kind")
        self._gauges: dict[str, Gauge] = {}
        self._last_values: GaugeValues = {}

    def render(self) -> bytes:
        """Return the body of /metrics."""
        return generate_latest(self._scraped)

    def record_request(self, telemetry: RequestTelemetry) -> None:
        """Record a request that has ended."""
        self._requests(telemetry.route, telemetry.key, telemetry.status, telemetry.error).inc()
        if telemetry.route not in _JOB_ROUTES:
            self._record_times(telemetry)
        if not telemetry.model:
            return
        for kind in telemetry.repairs:
            self._repairs(kind).inc()
        for call in telemetry.calls:
            self._backend_calls(call.backend, call.error).inc()
            for modality, tokens in call.tokens.items():
                self._tokens(call.backend, modality).inc(tokens)
            if telemetry.key:
                self._key_tokens(telemetry.key).inc(sum(call.tokens.values()))
            if call.tokens_saved:
                self._saved(call.backend).inc(call.tokens_saved)
            for fate, frames in call.frames.items():
                self._frames(fate).inc(frames)

    def _record_times(self, telemetry: RequestTelemetry) -> None:
        self._seconds(telemetry.route).observe(telemetry.ended - telemetry.began)
        if not telemetry.model:
            return
        for stage, seconds in telemetry.stage_seconds.items():
            self._stages(stage).observe(seconds)
        if telemetry.first_token_s is not None:
            self._first_token(telemetry.calls[-1].backend).observe(telemetry.first_token_s)

    def record_cache_lookup(self, stage: str, hit: bool) -> None:
        """Record one lookup in the media cache."""
        self._cache(stage, "hit" if hit else "miss").inc()

    def record_nvdec_job(self, fallback_reason: str | None) -> None:
        """Record one job that was given to the GPU."""
        (self._nvdec_fallbacks(fallback_reason) if fallback_reason else self._nvdec_jobs()).inc()

    def set_gauges(self, gauges: GaugeValues) -> None:
        """Set the gauges. A series that has gone is set to 0: workers' files cannot drop one."""
        if self._marker and not self._marker.exists():  # the spool has been deleted
            with suppress(OSError):
                self._open()
        for name, series in gauges.items():
            text, labels, mode = _GAUGES[name]
            if name not in self._gauges:
                self._gauges[name] = Gauge(
                    f"omni_gateway_{name}",
                    text,
                    labels,
                    registry=self._registry,
                    multiprocess_mode=mode,
                )
            gauge = self._gauges[name]
            zeroed = dict.fromkeys(self._last_values.get(name, ()), 0)
            for key, value in {**zeroed, **series}.items():
                (gauge.labels(*key) if key else gauge).set(value)
        self._last_values = gauges

    # Finding a series by its labels takes longer than counting in it. Labels are never users' text.

    def _counter(self, name: str, text: str, *labels: str) -> Callable[..., Counter]:
        name = f"omni_gateway_{name}_total"
        return self._series_of(Counter(name, text, labels, registry=self._registry))

    def _histogram(self, name: str, text: str, *labels: str) -> Callable[..., Histogram]:
        name = f"omni_gateway_{name}_seconds"
        return self._series_of(
            Histogram(name, text, labels, registry=self._registry, buckets=BUCKETS_S)
        )

    def _series_of(self, metric: M) -> Callable[..., M]:
        @cache
        def series(*labels: object) -> M:
            self._make_folder()  # a new series may open a file there
            return metric.labels(*labels) if labels else metric

        return series

    def _make_folder(self) -> None:
        """Make the workers' folder again, if it has been deleted with the spool."""
        if self._marker:
            with suppress(OSError):
                for folder in (self._marker.parent.parent, self._marker.parent):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
