"""Store clients' uploads and responses in a folder or a bucket, each under its owner."""
