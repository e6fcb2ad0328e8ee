"""What escaping changed in a prompt, for the parser of its reply."""

Escapes = frozenset[str]  # the words that got a zero-width space
