"""What outlasts a request: building and reloading services, draining, the supervisor."""
