"""Worker processes and scratch folders. Nothing here knows about media."""
