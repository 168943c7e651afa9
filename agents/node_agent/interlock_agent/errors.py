"""The one error that ends an agent."""


class CannotRun(Exception):
    """The message is for the operator, and says what to do."""
