"""Send requests to models: one small interface, and the kinds of backend that implement it."""
