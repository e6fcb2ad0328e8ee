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
from gateway.core.telemetry import CANCELLED, CLIENT_LEFT, BackendCall, RequestTelemetry, Trace

_W3C = TraceContextTextMapPropagator()


class Traces:
    """Starts traces and exports them by OTLP, as the standard OTEL_* variables configure."""

    def __init__(self) -> None:
        name = os.environ.get("OTEL_SERVICE_NAME") or "omni-gateway"
        resource = Resource.create({"service.name": name, "service.version": __version__})
        # Not the global provider, which would turn on libraries' own spans, with URLs in them.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("omni-gateway", __version__)

    def start(self, headers: Mapping[str, str]) -> Trace:
        """Start a request's trace, continuing the one in its headers if there is one."""
        return _RequestSpans(headers, self._tracer)

    def close(self) -> None:
        """Send the remaining spans, blocking until that is done."""
        self._provider.shutdown()


class _RequestSpans(Trace):
    """A request's server span, with a child for each stage and each call to a backend."""

    def __init__(self, headers: Mapping[str, str], tracer: Tracer) -> None:
        super().__init__(headers)
        self._tracer = tracer
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._root = tracer.start_span("HTTP", _W3C.extract(self.context), SpanKind.SERVER)
        self._root_context = set_span_in_context(self._root)
        self._calls: dict[BackendCall, Span] = {}
        self.id = f"{self._root.get_span_context().trace_id:032x}"

    def begin(self, call: BackendCall) -> dict[str, str]:
        name = f"{call.operation} {call.model}"
        span = self._calls[call] = self._tracer.start_span(
            name, self._root_context, SpanKind.CLIENT
        )
        headers: dict[str, str] = {}
        _W3C.inject(headers, set_span_in_context(span))
        return headers or self.context

    def end(self, telemetry: RequestTelemetry) -> None:
        for stage in telemetry.stages:
            began_ns = self._ns(stage.began)
            span = self._tracer.start_span(stage.name, self._root_context, start_time=began_ns)
            span.end(self._ns(stage.ended or telemetry.ended))
        for call, span in self._calls.items():
            failed = call.error not in ("", CANCELLED)
            self._close(span, _call_attributes(call), call.ended, failed=failed)
        self._root.update_name(f"{telemetry.method} {telemetry.route}")
        # By the convention, a 4xx is not the server's error.
        failed = telemetry.error not in ("", CLIENT_LEFT) and not 400 <= telemetry.status < 500
        self._close(self._root, _request_attributes(telemetry), telemetry.ended, failed=failed)

    def _close(self, span: Span, attributes: dict[str, Any], at: float, *, failed: bool) -> None:
        span.set_attributes({k: v for k, v in attributes.items() if v not in (None, "", ())})
        if failed:
            span.set_status(StatusCode.ERROR)
        span.end(self._ns(at))

    def _ns(self, monotonic_s: float) -> int:
        return self._epoch_ns + round(monotonic_s * 1e9)


def _request_attributes(telemetry: RequestTelemetry) -> dict[str, Any]:
    return {
        "http.request.method": telemetry.method,
        "http.route": telemetry.route,
        "http.response.status_code": telemetry.status,
        "client.address": telemetry.client,
        "error.type": telemetry.error,
        "omni_gateway.request_id": telemetry.id,
        "omni_gateway.key": telemetry.key,
        "omni_gateway.repairs": tuple(sorted(telemetry.repairs)),
    }


def _call_attributes(call: BackendCall) -> dict[str, Any]:
    prompt_tokens = {kind: count for kind, count in call.tokens.items() if kind != "output"}
    first_s = call.first_output - call.began if call.first_output else None
    return {
        "gen_ai.operation.name": call.operation,
        "gen_ai.provider.name": call.provider,
        "gen_ai.request.model": call.model,
        **{f"gen_ai.request.{name}": value for name, value in call.settings.items()},
        "gen_ai.response.finish_reasons": call.reasons,
        "gen_ai.response.time_to_first_chunk": first_s,
        "gen_ai.usage.input_tokens": sum(prompt_tokens.values()) or None,
        "gen_ai.usage.output_tokens": call.tokens.get("output"),
        "error.type": call.error,
        "omni_gateway.backend": call.backend,
        **{f"omni_gateway.tokens.{kind}": count for kind, count in prompt_tokens.items()},
    }
