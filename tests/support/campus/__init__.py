"""A whole campus of emulated hosts on gateways, for the benchmark of scale."""
