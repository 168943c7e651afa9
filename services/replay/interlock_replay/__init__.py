"""Runs a job trace through the server's own admission code, in simulated time."""
