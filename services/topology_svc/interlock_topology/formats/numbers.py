"""Numbers as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 and 1 234,5."""

import re
from collections.abc import Iterable

from interlock_topology.errors import InputError
from interlock_topology.names import quoted

_LARGEST = 1e18
_SPACES = str.maketrans("", "", " '\u202f\u2019")
_SPACED = re.compile(r"[-+]?[0-9]{1,3}(?:[ '\u202f\u2019][0-9]{3})+(?:[.,][0-9]*)?")
_PLAIN = r"[-+]?(?:[0-9]++{0}?[0-9]*+|{0}[0-9]++)(?:[eE][-+]?[0-9]{{1,3}})?"
_GROUPED = r"[-+]?[1-9][0-9]{{0,2}}(?:{1}[0-9]{{3}})+(?:{0}[0-9]*)?"
_STYLES = {
    ".": (re.compile(f"{_PLAIN}|{_GROUPED}".format(r"\.", ",")), str.maketrans("", "", ",")),
    ",": (re.compile(f"{_PLAIN}|{_GROUPED}".format(",", r"\.")), str.maketrans(",", ".", ".")),
}


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that a table's numbers use, or None if nothing in it tells."""
    commas = False
    for cell in cells:
        if "," in cell or "." in cell:
            commas |= "," in cell
            if len(readings := _readings(cell)) == 1:
                return next(iter(readings))
    # Where the comma is the decimal mark, spreadsheets separate cells with semicolons.
    return "." if separator == "," or (separator != ";" and not commas) else None


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def parse_number(cell: str, mark: str | None = None) -> float:
    """`mark` settles what 1,234 and 1.234 mean."""
    readings = _readings(cell)
    if not readings:
        raise InputError(f"{quoted(cell)} is not a number")
    if len(set(readings.values())) > 1 and mark is None:
        either = " or ".join(f"{value:g}" for value in readings.values())
        raise InputError(f"{quoted(cell)} could be {either}; save it without digit grouping")
    number = readings[mark] if mark in readings else next(iter(readings.values()))
    if abs(number) > _LARGEST:
        raise InputError(f"{quoted(cell)} is too large")
    return number


def parse_count(cell: str, mark: str | None = None) -> int:
    number = parse_number(cell, mark)
    if number < 0 or not number.is_integer():
        raise InputError(f"{quoted(cell)} is not a whole number, 0 or more")
    return int(number)


def _readings(cell: str) -> dict[str, float]:
    if cell.isascii() and cell.isdigit():
        return dict.fromkeys(_STYLES, float(cell))
    if _SPACED.fullmatch(cell):
        cell = cell.translate(_SPACES)
    return {
        mark: float(cell.translate(to_plain))
        for mark, (pattern, to_plain) in _STYLES.items()
        if pattern.fullmatch(cell)
    }
