"""What Interlock's own processes say to each other. It is no part of the public API."""
