"""The table that nccl-tests prints. Its columns vary by version, so its header decides."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

VALUE = re.compile(r"n/a|-?(?:nan|inf|[0-9]++(?:\.[0-9]++)?+(?:e[-+][0-9]++)?+)", re.IGNORECASE)
_INTEGER = re.compile(r"[0-9]{1,19}")


@dataclass(frozen=True, slots=True)
class Row:
    size_bytes: int
    busbw: tuple[float, ...]
    """GB/s out of place, and then in place. A row may end after the first."""
    wrong: bool


class Table:
    """Takes the lines after a header. A row may come in pieces, around NCCL's own messages."""

    def __init__(self, header: Sequence[str]) -> None:
        names = [name.lower() for name in header]
        figures = names[max(0, names.index("algbw") - 1) :]  # the time comes before it
        self._has_root = "root" in names
        self._busbw = [at for at, name in enumerate(figures) if name == "busbw"]
        # The older `error` is a rounding error, which is rarely 0. Only the footer judges it.
        self._counts_wrong = "#wrong" in names
        self._width = len(figures) - ("timestamp" in figures)
        self._pending: list[str] = []
        self.rows: list[Row] = []
        self.unreadable = 0
        self.checks_sums = False

    def add(self, words: Sequence[str]) -> None:
        if starts_row(words):
            self.end_row()
        elif not (self._pending and words and all(map(VALUE.fullmatch, words[:2]))):
            return
        self._pending += words
        if len(self._figures()) >= self._width:
            self.end_row()

    def end_row(self) -> None:
        if not self._pending:
            return
        size, figures = int(self._pending[0]), self._figures()
        self._pending = []
        # Each is followed by its check. A log can end in the middle of one that is not.
        columns = [at for at in self._busbw if at + 1 < len(figures)]
        busbw = tuple(value for at in columns if (value := number(figures[at])) is not None)
        checks = [value for at in columns if (value := number(figures[at + 1])) is not None]
        if len(busbw) < len(columns):
            self.unreadable += 1
        elif busbw:
            self.checks_sums |= bool(checks)
            self.rows.append(Row(size, busbw, wrong=self._counts_wrong and any(checks)))

    def _figures(self) -> list[str]:
        """After the size, the count, the type and, where they are printed, the redop and root."""
        rest = self._pending[3:]
        has_redop = bool(rest) and not VALUE.fullmatch(rest[0])
        return rest[has_redop + self._has_root :]


def is_header(words: Sequence[str]) -> bool:
    return {"algbw", "busbw"} <= {word.lower() for word in words}


def starts_row(words: Sequence[str]) -> bool:
    return (
        len(words) > 2
        and all(map(_INTEGER.fullmatch, words[:2]))
        and words[2][0].isalpha()
        and not VALUE.fullmatch(words[2])
    )


def number(word: str) -> float | None:
    try:
        value = float(word)
    except ValueError:
        return None
    return value if math.isfinite(value) and 0 <= value < 1e18 else None
