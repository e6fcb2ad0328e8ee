"""The types that every package shares: requests, events, the request context, errors. No I/O."""
