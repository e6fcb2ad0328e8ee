"""Work of several model calls, built on the engine's interface."""
