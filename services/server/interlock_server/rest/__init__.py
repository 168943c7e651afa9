"""The REST API. Handlers read the committed view, and send every change through the leader."""
