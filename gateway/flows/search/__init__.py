"""Search a long video in fixed steps: an overview, the model's spans, windows, and the answer."""
