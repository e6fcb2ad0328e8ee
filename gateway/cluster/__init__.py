"""State shared between gateway processes, through Redis or through their supervisor."""
