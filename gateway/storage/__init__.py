"""Store clients' uploads and responses on disk, each under its owner."""
