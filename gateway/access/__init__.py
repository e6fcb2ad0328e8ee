"""Who may call, and how much: keys, their limits, and the checks that stand in for keys."""
