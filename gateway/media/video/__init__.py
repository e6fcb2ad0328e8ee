"""Index a video, choose its samples, decode only those, and find the ones that change."""
