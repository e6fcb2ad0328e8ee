"""HTTP in: the FastAPI app, authentication, bodies, streaming and the pages."""
