"""Who may call, and how much: API keys, their rate limits, and the checks used with no keys."""
