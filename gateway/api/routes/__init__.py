"""Each route decodes its request, calls the pipeline or the store, and encodes the result."""
