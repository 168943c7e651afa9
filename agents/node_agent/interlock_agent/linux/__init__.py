"""Reads a real host: sysfs, ethtool statistics, queue pairs and processes."""
