"""Each request leaves one record, which becomes metrics, a log line and a trace."""
