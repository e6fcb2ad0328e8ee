"""Turn a backend's deltas into reasoning, text, tool-call and finish events. No I/O."""
