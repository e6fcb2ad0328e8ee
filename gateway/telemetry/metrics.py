"""Prometheus metrics. With several workers, each writes to files that any of them adds up."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Literal

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.telemetry.record import Record

SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 3600)
Merge = Literal["livesum", "livemin", "livemostrecent"]
Readings = Mapping[str, Mapping[tuple[str, ...], float]]  # by gauge, and then by labels
_GAUGES: dict[str, tuple[str, tuple[str, ...], Merge]] = {
    "requests_running": ("Requests being served", (), "livesum"),
    "queue_depth": ("Requests or media jobs that wait", ("queue",), "livesum"),
    "backend_state": ("1 for a backend's present state", ("backend", "state"), "livemostrecent"),
    "backend_in_flight": ("Requests that hold a place", ("backend",), "livesum"),
    "backend_max_in_flight": ("A backend's places", ("backend",), "livemostrecent"),
    "redis_up": ("0 while limits are counted locally", (), "livemin"),
    "config_ok": ("0 if the last reload was refused", (), "livemostrecent"),
    "log_lines_dropped": ("Lines lost because nothing read the log", (), "livesum"),
}


class Metrics:
    def __init__(self, *, shared: bool) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._own = self._served = CollectorRegistry()
        if shared:
            self._served = CollectorRegistry()
            MultiProcessCollector(self._served, os.environ["PROMETHEUS_MULTIPROC_DIR"])  # type: ignore[no-untyped-call]
        count, time = self._counter, self._histogram
        self._requests = count("requests", "Requests that ended", "route", "key", "status", "error")
        self._seconds = time("request", "From the headers to the last byte", "route")
        self._stages = time("stage", "A request's time in each stage", "stage")
        self._first = time("first_token", "From a stream's headers to its first output", "backend")
        self._attempts = count("backend_requests", "Calls to backends", "backend", "error")
        self._tokens = count("tokens", "Tokens read and written", "backend", "modality")
        self._key_tokens = count("key_tokens", "Tokens read and written for a key", "key")
        self._saved = count("tokens_saved", "Media tokens that were not sent", "backend")
        self._frames = count("video_frames", "Frames that were scanned", "fate")
        self._cache = count("cache_lookups", "Uses of the media cache", "stage", "result")
        self._repairs = count("repairs", "Requests that had a repair", "kind")
        self._gauges: dict[str, Gauge] = {}
        self._shown: Readings = {}

    def page(self) -> bytes:
        return generate_latest(self._served)

    def count(self, record: Record) -> None:
        self._requests(record.route, record.key, record.status, record.error).inc()
        self._seconds(record.route).observe(record.ended - record.began)
        if not record.model:
            return
        for stage, seconds in record.stage_seconds.items():
            self._stages(stage).observe(seconds)
        if record.first_token_s is not None:
            self._first(record.attempts[-1].backend).observe(record.first_token_s)
        for kind in record.repairs:
            self._repairs(kind).inc()
        for attempt in record.attempts:
            self._attempts(attempt.backend, attempt.error).inc()
            for modality, tokens in attempt.tokens.items():
                self._tokens(attempt.backend, modality).inc(tokens)
            if record.key:
                self._key_tokens(record.key).inc(sum(attempt.tokens.values()))
            if attempt.tokens_saved:
                self._saved(attempt.backend).inc(attempt.tokens_saved)
            for fate, frames in attempt.frames.items():
                self._frames(fate).inc(frames)

    def looked_up(self, stage: str, hit: bool) -> None:
        self._cache(stage, "hit" if hit else "miss").inc()

    def show(self, readings: Readings) -> None:
        """A series that has gone is set to 0, since the workers' files cannot drop one."""
        for name, series in readings.items():
            text, labels, merge = _GAUGES[name]
            if name not in self._gauges:
                self._gauges[name] = Gauge(
                    f"omni_gateway_{name}",
                    text,
                    labels,
                    registry=self._own,
                    multiprocess_mode=merge,
                )
            gauge = self._gauges[name]
            for values, value in {**dict.fromkeys(self._shown.get(name, ()), 0), **series}.items():
                (gauge.labels(*values) if values else gauge).set(value)
        self._shown = readings

    # Finding a series by its labels takes longer than counting in it. Labels are never users' text.

    def _counter(self, name: str, text: str, *labels: str) -> Callable[..., Counter]:
        return cache(Counter(f"omni_gateway_{name}_total", text, labels, registry=self._own).labels)

    def _histogram(self, name: str, text: str, *labels: str) -> Callable[..., Histogram]:
        name = f"omni_gateway_{name}_seconds"
        return cache(Histogram(name, text, labels, registry=self._own, buckets=SECONDS).labels)
