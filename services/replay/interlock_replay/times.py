"""Moments and lengths of time, as traces spell them."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from dateutil import parser

from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import is_number, parse_number
from interlock_topology.names import quoted

UNITS = {"s": 1, "ms": 0.001, "days": 86_400}

_SERIAL_DATES = 36_526, 73_051  # the years 2000 to 2100
_FIRST_MILLISECOND = 946_684_800_000  # of the year 2000
_CLOCK = re.compile(
    r"(?:([0-9]{1,6})(?:-| days?,? ))?(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{2}(?:[.,][0-9]+)?)"
)
_DAYS_AND_HOURS = re.compile(r"([0-9]{1,6})-([0-9]{1,2})(?::([0-9]{2}))?")
_NO_LIMIT = re.compile(r"unlimited|infinite|inf|invalid|partition(?:_limit|\+)", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"([0-9]{4})/([0-9]{1,2})/([0-9]{1,2}) ([0-9]{1,2}):([0-9]{2})")
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?[0-9]{2,4}\b")
_LONGEST_DATE = 64
# A date that takes any part from these is not whole.
_FILLERS = datetime(2000, 1, 1), datetime(2004, 3, 2)


@dataclass(frozen=True)
class TimeStyle:
    """How a trace spells times. None is for the trace itself to show."""

    day_first: bool | None = None
    unit: str | None = None
    """Of moments that are plain numbers: one of UNITS."""


class Times:
    def __init__(self, moments: Sequence[str], mark: str | None, style: TimeStyle) -> None:
        """`moments` are all the trace's, since one cell may show how to read the others."""
        self._mark = mark
        self._day_first = _day_comes_first(moments) if style.day_first is None else style.day_first
        self._unit_s = UNITS[style.unit or "s"]
        if style.unit is None:
            _check_seconds(moments, mark)

    def duration(self, cell: str) -> float:
        """Seconds, or Slurm's [[days-]hours:]minutes:seconds."""
        if match := _CLOCK.fullmatch(cell):
            days, hours, minutes, seconds = (float(x.replace(",", ".")) for x in match.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if not is_number(cell) or (seconds := parse_number(cell, self._mark)) < 0:
            raise InputError(f"{quoted(cell)} is neither seconds (0 or more) nor [days-]hh:mm:ss")
        return seconds

    def limit(self, cell: str, *, in_minutes: bool) -> float | None:
        """A declared run time, if there is one. It may be spelled as for sbatch: days-hours."""
        if _NO_LIMIT.fullmatch(cell):
            return None
        if match := _DAYS_AND_HOURS.fullmatch(cell):
            cell = "{}-{}:{}:00".format(*match.groups("0"))
        return self.duration(cell) * (60 if in_minutes and is_number(cell) else 1) or None

    def moment(self, cell: str) -> float:
        """A number from any start, or a date and time. One with no zone is taken as UTC."""
        if is_number(cell):
            return parse_number(cell, self._mark) * self._unit_s
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            moment = _parse_loosely(cell, self._day_first)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _day_comes_first(cells: Iterable[str]) -> bool | None:
    for cell in cells:
        if match := _DAY_AND_MONTH.match(cell):
            if int(match[1]) > 12 or match[2] == ".":
                return True
            if int(match[3]) > 12:
                return False
    return None


def _check_seconds(cells: Iterable[str], mark: str | None) -> None:
    """Refuses numbers that are more likely a spreadsheet's dates, or milliseconds."""
    numbers = {}
    for cell in cells:
        with suppress(InputError):  # the row's own reading will name it
            numbers[parse_number(cell, mark)] = cell
    if not numbers:
        return
    low, high = min(numbers), max(numbers)
    if low >= _FIRST_MILLISECOND:
        likely = "milliseconds; give --time-unit ms"
    elif _SERIAL_DATES[0] <= low and high <= _SERIAL_DATES[1] and any(n % 1 for n in numbers):
        likely = "a spreadsheet's dates; give --time-unit days"
    else:
        return
    raise InputError(f"times such as {quoted(numbers[low])} look like {likely}, or s for seconds")


def _parse_loosely(cell: str, day_first: bool | None) -> datetime:
    if match := _YEAR_FIRST.fullmatch(cell):  # many times quicker than the parser below
        with suppress(ValueError):
            year, month, day, hour, minute = map(int, match.groups())
            return datetime(year, month, day, hour, minute)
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
