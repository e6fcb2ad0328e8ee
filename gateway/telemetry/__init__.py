"""Turn each request's telemetry into metrics, a log line and a trace."""
