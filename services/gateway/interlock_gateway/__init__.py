"""Holds the agents' streams, behind two channels: facts go up, and desired state comes down."""
