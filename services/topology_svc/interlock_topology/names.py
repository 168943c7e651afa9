"""Sorting, quoting and listing names the way people expect."""

import re
from collections.abc import Container, Sequence

_DIGITS = re.compile(r"([0-9]+)")
_QUOTED_LENGTH = 70


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts gpu2 before gpu10."""
    parts = _DIGITS.split(name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def quoted(text: str) -> str:
    """A user's text inside a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "...")


def one_line(text: str) -> str:
    """With a space for each character that cannot be printed."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def some(names: Sequence[str], most: int = 4, total: int | None = None) -> str:
    """'a, b, c, d and 7 more'."""
    rest = (len(names) if total is None else total) - min(most, len(names))
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


class UniqueNames:
    """Hands out names, numbering any that is already in use."""

    def __init__(self, reserved: Container[str] = (), separator: str = "~") -> None:
        self._reserved = reserved
        self._separator = separator
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses or name in self._reserved:
            self._uses[wanted] = self._uses.get(wanted, 1) + 1
            name = f"{wanted}{self._separator}{self._uses[wanted]}"
        self._uses[name] = 1
        return name
