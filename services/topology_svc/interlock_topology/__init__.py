"""The fabric: its graph, the domains and cuts that follow from it, and its file formats."""
