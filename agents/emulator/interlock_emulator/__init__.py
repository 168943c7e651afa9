"""The node agent's own code over emulated NICs, for thousands of hosts in one process."""
