"""How often a model answers rightly about long videos, by how the gateway chose its frames."""
