"""The node agent: it reports a host's NICs, and holds its lanes to their ceilings."""
