"""The one error that readers of users' files raise."""


class InputError(ValueError):
    """A file is wrong. The message names the place and the cause, and is fit to show as it is."""

    def at(self, place: str) -> "InputError":
        return InputError(f"{place}: {self}")
