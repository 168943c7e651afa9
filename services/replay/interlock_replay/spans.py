"""Reads a table of faults, each with what failed, a start and an end."""

from typing import NamedTuple

from interlock_replay.times import Times, TimeStyle
from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import decimal_mark, parse_number
from interlock_topology.formats.table import find_table

LONGEST_S = 1e11

_START = ("start", "starttime", "timestart", "failedat")
_END = ("end", "endtime", "timeend", "repairedat")
_RATE = ("gbps", "gbits", "gbs", "rategbps", "speedgbps", "rate", "speed")


class Span(NamedTuple):
    line: int
    name: str
    start_s: float
    end_s: float
    gbps: float


def read_spans(
    text: str, style: TimeStyle, what: str, headings: tuple[str, ...], with_rate: bool = False
) -> list[Span] | None:
    """None if no table has the columns. A rate that is not given is 0."""
    wanted = headings, _START, _END
    table = find_table(text, lambda keys: sum(any(name in keys for name in own) for own in wanted))
    columns = [at for own in wanted if table and (at := table.column(own)) is not None]
    if table is None or len(columns) < len(wanted):
        return None
    rate = table.column(_RATE) if with_rate else None
    rows = [
        (line, [*(cells[at] for at in columns), "" if rate is None else cells[rate]])
        for line, cells in table.rows()
    ]
    moments = [cell for _, cells in rows for cell in cells[1:3]]
    mark = decimal_mark([*moments, *(cells[3] for _, cells in rows)], table.separator)
    times, spans = Times(moments, mark, style), []
    for line, (name, start, end, gbps) in rows:
        try:
            start_s, end_s = times.moment(start), times.moment(end)
            if not name:
                raise InputError(f"it names no {what}")
            if not start_s <= end_s or not abs(start_s) + abs(end_s) < LONGEST_S:
                raise InputError("the fault ends before it starts, or its times are out of range")
            spans.append(Span(line, name, start_s, end_s, parse_number(gbps, mark) if gbps else 0))
        except InputError as error:
            raise error.at(f"line {line}") from None
    return spans
