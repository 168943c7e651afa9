"""Holds the agents' streams, behind one link: changes go up, and desired state comes down."""
