"""How gateway processes hear of each other: through Redis, or over their own sockets."""
