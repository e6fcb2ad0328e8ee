"""Examine a backend, and say how to fix what is wrong with it."""
