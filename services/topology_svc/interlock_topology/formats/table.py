"""Tables as people save them: any usual separator, a title above, empty rows, loose headings."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING

from interlock_topology.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

MAX_COLUMNS = 1_024

_SEPARATORS = ",;\t| "
_LINES_BEFORE_HEADER = 50
_RULE = re.compile(r"[-=:+ ]*")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_SPREADSHEET_TEXT = re.compile(r"""="(.*)"|'([^']*)'?""")


def heading_key(heading: str) -> str:
    """'Submit Time', 'submit_time' and 'submitTime' are one heading."""
    return "".join(filter(str.isalnum, heading.casefold()))


@dataclass(frozen=True)
class Table:
    text: str
    separator: str
    header_line: int
    headings: tuple[str, ...]

    @property
    def keys(self) -> list[str]:
        return [heading_key(heading) for heading in self.headings]

    def column(self, names: Iterable[str]) -> int | None:
        """The column of the first of `names` that the table has."""
        keys = self.keys
        for name in names:
            if keys.count(name) > 1:
                raise InputError(f"line {self.header_line}: two columns are named {name}")
            if name in keys:
                return keys.index(name)
        return None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number, and with as many cells as there are headings."""
        for row, following in pairwise(chain(self._all_rows(), [None])):
            if row and (following or not _TOTAL.fullmatch(row[1][0])):
                yield row

    def _all_rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.headings)
        lines = islice(io.StringIO(self.text), self.header_line, None)
        reader = _reader(lines, self.separator)
        line = self.header_line + 1
        try:
            for raw in reader:
                cells = _cells(raw)
                if not self._is_filler(cells):
                    if len(cells) > width:
                        raise InputError(
                            f"line {line}: {len(cells)} cells, but the header has {width}; "
                            f"quote a cell that contains {self.separator!r}"
                        )
                    yield line, cells + [""] * (width - len(cells))
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"line {line}: {error}; is a quote left open?") from None

    def _is_filler(self, cells: list[str]) -> bool:
        return (
            all(map(_RULE.fullmatch, cells))
            or cells[0].startswith("#")
            or tuple(cells) == self.headings
        )


def find_table(text: str, score: Callable[[Sequence[str]], int]) -> Table | None:
    """The header is the early line, split by any separator, whose heading keys score highest."""
    best, best_score = None, 0
    lines = ((number, line) for number, line in enumerate(io.StringIO(text), 1) if line.strip())
    for number, line in islice(lines, _LINES_BEFORE_HEADER):
        for separator in _SEPARATORS:
            if line.count(separator) >= MAX_COLUMNS:
                continue
            try:
                cells = _cells(next(_reader([line.lstrip("#")], separator)))
            except (csv.Error, StopIteration):
                continue
            # Prose is split by spaces too, so a real separator wins a tie.
            found = 2 * score([heading_key(cell) for cell in cells]) - (separator == " ")
            if len(cells) > 1 and found > best_score:
                best, best_score = Table(text, separator, number, tuple(cells)), found
    return best


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    # Slurm's | tables have no quoting: a job's name may well start with a quote.
    if separator == "|":
        return csv.reader(lines, delimiter="|", quoting=csv.QUOTE_NONE)
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _cells(raw: list[str]) -> list[str]:
    cells = [_plain(cell.strip()) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _plain(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1]
    if cell[:1] in ("=", "'") and (wrapped := _SPREADSHEET_TEXT.fullmatch(cell)):
        return wrapped[1] or wrapped[2] or ""
    return cell
