"""Moments and lengths of time, as traces spell them."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime

from dateutil import parser

from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import is_number, parse_number
from interlock_topology.names import quoted

_CLOCK = re.compile(
    r"(?:([0-9]{1,6})(?:-| days?,? ))?(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{2}(?:[.,][0-9]+)?)"
)
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?[0-9]{2,4}\b")
_LONGEST_DATE = 64
# A date that takes any part from these is not whole.
_FILLERS = datetime(2000, 1, 1), datetime(2004, 3, 2)


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """What a table's dates say of their order, or None if none says."""
    for cell in cells:
        if match := _DAY_AND_MONTH.match(cell):
            if int(match[1]) > 12 or match[2] == ".":
                return True
            if int(match[3]) > 12:
                return False
    return None


def parse_duration(cell: str, mark: str | None) -> float:
    """Seconds, or Slurm's [[days-]hours:]minutes:seconds."""
    if match := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (
            float(part.replace(",", ".")) for part in match.groups("0")
        )
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if not is_number(cell) or (seconds := parse_number(cell, mark)) < 0:
        raise InputError(f"{quoted(cell)} is neither seconds (0 or more) nor [days-]hh:mm:ss")
    return seconds


def parse_moment(cell: str, mark: str | None, day_first: bool | None) -> float:
    """Seconds from any start, or a date and time. One with no zone is taken as UTC."""
    if is_number(cell):
        return parse_number(cell, mark)
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        moment = _parse_loosely(cell, day_first)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _parse_loosely(cell: str, day_first: bool | None) -> datetime:
    match = _DAY_AND_MONTH.match(cell)
    if match and day_first is None and int(match[1]) != int(match[3]):
        raise InputError(f"{quoted(cell)} could have the day or the month first; give --date-order")
    if match and int(match[3 if day_first else 1]) > 12:
        raise InputError(
            f"{quoted(cell)} does not have the {'day' if day_first else 'month'} first"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a zone's name that it does not know
            first, second = (
                parser.parse(
                    cell[:_LONGEST_DATE], dayfirst=bool(match and day_first), default=filler
                )
                for filler in _FILLERS
            )
        first.utcoffset()
        if first == second and len(cell) <= _LONGEST_DATE:
            return first
    except (ValueError, ArithmeticError):
        pass
    raise InputError(f"{quoted(cell)} is neither seconds nor a date and time")
