"""One folder for each wire format, and the decoding that they share. No HTTP."""
