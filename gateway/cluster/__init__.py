"""How gateway processes hear of each other: through Redis, or through their supervisor."""
