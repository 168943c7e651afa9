"""The process that serves: one leader's state, its store, and the REST API."""
