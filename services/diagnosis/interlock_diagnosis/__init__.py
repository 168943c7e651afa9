"""Finds the host or link at fault, from what tests and jobs leave behind."""
