"""Read in parts a text or a scan that fits no backend, and answer from what was found."""
