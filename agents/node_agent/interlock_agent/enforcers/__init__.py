"""The ways to hold a lane to its ceiling, behind one interface."""
