"""A seeded fault campaign against real processes. docs/faults.md describes the method."""
