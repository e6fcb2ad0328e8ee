"""Fetch, identify, decode and cache media. The decoding runs in worker processes."""
