"""Cache prepared media in memory and on disk, keyed by content and settings."""
