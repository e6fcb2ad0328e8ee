"""A seeded simulation of routing on unequal hardware. docs/routing.md has its assumptions."""
