"""Encoders from reply events to each wire format. No I/O."""
