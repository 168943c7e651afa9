"""Version 1. Fields and calls may be added, and none is ever changed or removed."""
