"""A request's line in the log."""

from datetime import UTC, datetime

import msgspec

from gateway.telemetry.record import Record


def line_for(record: Record) -> bytes:
    attempts, first_s = record.attempts, record.first_token_s
    fields = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": record.id,
        "trace_id": record.trace.id,
        "client": record.client,
        "key": record.key,
        "method": record.method,
        "route": record.route,
        "status": record.status,
        "error": record.error,
        "model": record.model,
        "backends": list(dict.fromkeys(attempt.backend for attempt in attempts)),
        "duration_s": round(record.ended - record.began, 4),
        "first_token_s": None if first_s is None else round(first_s, 4),
        "stages_s": {name: round(took, 4) for name, took in record.stage_seconds.items()},
        "tokens": dict(record.tokens),
        "tokens_saved": sum(attempt.tokens_saved for attempt in attempts) or None,
        "repairs": sorted(record.repairs),
    }
    return msgspec.json.encode({k: v for k, v in fields.items() if v or v == 0}) + b"\n"
