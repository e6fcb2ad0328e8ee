"""OpenTelemetry spans, with the HTTP and GenAI conventions. Imported only if traces are on."""

import os
import time
from collections.abc import Mapping
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway import __version__
from gateway.telemetry.record import CANCELLED, CLIENT_LEFT, Attempt, Record, Trace

_W3C = TraceContextTextMapPropagator()


class Traces:
    """The standard OTEL_* variables set the endpoint, the sampling and the resource."""

    def __init__(self) -> None:
        name = os.environ.get("OTEL_SERVICE_NAME") or "omni-gateway"
        resource = Resource.create({"service.name": name, "service.version": __version__})
        # Not the global provider, which would turn on libraries' own spans, with URLs in them.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("omni-gateway", __version__)

    def start(self, headers: Mapping[str, str]) -> Trace:
        return _Spans(headers, self._tracer)

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        self._provider.shutdown()


class _Spans(Trace):
    def __init__(self, headers: Mapping[str, str], tracer: Tracer) -> None:
        super().__init__(headers)
        self._tracer = tracer
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._root = tracer.start_span("HTTP", _W3C.extract(self.context), SpanKind.SERVER)
        self._inside = set_span_in_context(self._root)
        self._calls: dict[Attempt, Span] = {}
        self.id = f"{self._root.get_span_context().trace_id:032x}"

    def begin(self, attempt: Attempt) -> dict[str, str]:
        name = f"{attempt.operation} {attempt.model}"
        span = self._calls[attempt] = self._tracer.start_span(name, self._inside, SpanKind.CLIENT)
        headers: dict[str, str] = {}
        _W3C.inject(headers, set_span_in_context(span))
        return headers or self.context

    def end(self, record: Record) -> None:
        for name, began, ended in record.stages:
            span = self._tracer.start_span(name, self._inside, start_time=self._ns(began))
            span.end(self._ns(ended))
        for attempt, span in self._calls.items():
            failed = attempt.error not in ("", CANCELLED)
            self._close(span, _of_attempt(attempt), attempt.ended, failed=failed)
        self._root.update_name(f"{record.method} {record.route}")
        # By the convention, a 4xx is not the server's error.
        failed = record.error not in ("", CLIENT_LEFT) and not 400 <= record.status < 500
        self._close(self._root, _of_request(record), record.ended, failed=failed)

    def _close(self, span: Span, attributes: dict[str, Any], at: float, *, failed: bool) -> None:
        span.set_attributes({k: v for k, v in attributes.items() if v not in (None, "", ())})
        if failed:
            span.set_status(StatusCode.ERROR)
        span.end(self._ns(at))

    def _ns(self, monotonic_s: float) -> int:
        return self._epoch_ns + round(monotonic_s * 1e9)


def _of_request(record: Record) -> dict[str, Any]:
    return {
        "http.request.method": record.method,
        "http.route": record.route,
        "http.response.status_code": record.status,
        "client.address": record.client,
        "error.type": record.error,
        "omni_gateway.request_id": record.id,
        "omni_gateway.key": record.key,
        "omni_gateway.repairs": tuple(sorted(record.repairs)),
    }


def _of_attempt(attempt: Attempt) -> dict[str, Any]:
    read = {kind: count for kind, count in attempt.tokens.items() if kind != "output"}
    first_s = attempt.first_output - attempt.began if attempt.first_output else None
    return {
        "gen_ai.operation.name": attempt.operation,
        "gen_ai.provider.name": attempt.provider,
        "gen_ai.request.model": attempt.model,
        **{f"gen_ai.request.{name}": value for name, value in attempt.settings.items()},
        "gen_ai.response.finish_reasons": attempt.reasons,
        "gen_ai.response.time_to_first_chunk": first_s,
        "gen_ai.usage.input_tokens": sum(read.values()) or None,
        "gen_ai.usage.output_tokens": attempt.tokens.get("output"),
        "error.type": attempt.error,
        "omni_gateway.backend": attempt.backend,
        **{f"omni_gateway.tokens.{kind}": count for kind, count in read.items()},
    }
