"""Pre-flight: which pairs of hosts to test, and whom the results blame."""
