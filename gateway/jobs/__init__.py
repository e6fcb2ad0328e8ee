"""Batches and background responses: stored requests that run with no client connected."""
