"""Turn media info and one backend's capabilities into a plan. No I/O."""
