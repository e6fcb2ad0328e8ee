"""Track each backend's capabilities, health and load, and choose one for a request."""
