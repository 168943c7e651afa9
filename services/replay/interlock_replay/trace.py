"""Reads a job trace: a CSV with the usual column names, the output of `sacct -P`, or Lingjun's."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from interlock_admission.demand import Dimension
from interlock_replay import cells, lingjun
from interlock_replay.times import Times, TimeStyle
from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import decimal_mark, parse_count
from interlock_topology.formats.table import Table, find_table
from interlock_topology.formats.text import read_text

SACCT_FORMAT = "JobID,Submit,Start,End,Elapsed,Timelimit,NNodes,AllocTRES"

_COLUMNS = {
    "id": ("jobid", "jobidraw", "id", "job", "jobname", "name"),
    "submit": (
        *("submissiontime", "submittime", "submit", "submitted", "submittedat", "submittedtime"),
        *("submittimes", "arrivaltime", "arrival", "createdat", "timestamp"),
    ),
    "duration": (
        *("duration", "durations", "durationsec", "durationseconds", "runtime", "runtimes"),
        *("elapsedraw", "elapsed", "elapsedtime"),
    ),
    "start": ("start", "starttime", "startedat"),
    "end": ("end", "endtime", "endedat", "finishtime", "finishedat"),
    "gpus": ("numgpu", "numgpus", "gpus", "gpunum", "gpucount", "ngpu", "ngpus", "gpu"),
    "tres": ("alloctres", "reqtres", "allocgres", "reqgres"),
    "hosts": ("nnodes", "allocnodes", "numnodes", "nodenum", "numhosts"),
    "profile": ("profile",),
    "gbps": ("gbps",),
    "limit_minutes": ("timelimitraw", "timelimitmin", "timelimitmins", "timelimitminutes"),
    "limit": (
        *("timelimit", "timelimits", "timelimitsec", "timelimitseconds", "walltimelimit"),
        *("requestedtime", "reqtime", "maxruntime"),
    ),
    "parallelism": ("parallelism", "parallel"),
    "comm_fraction": ("commfraction",),
    "priority": ("priority",),
}
_STEP = re.compile(r"[0-9]+(?:[_+][^.]*)?\.")

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class TraceJob:
    line: int
    submit_s: float
    duration_s: float
    gpus: int
    hosts: int | None = None
    profile: str | None = None
    gbps: float | None = None
    limit_s: float | None = None
    """The run time that it declared, which may be far from the true one."""
    parallelism: tuple[Dimension, ...] = ()
    comm_fraction: float | None = None
    priority: int | None = None


@dataclass(frozen=True)
class Trace:
    jobs: list[TraceJob]
    """In order of submission."""
    skipped: dict[str, int]
    """Rows that are not GPU jobs which ran, counted by cause."""
    assumed: tuple[str, ...] = ()
    """Where the file was not taken at its word."""


def read_trace(path: Path, style: TimeStyle | None = None) -> Trace:
    """`path` is a file, or a folder that holds Lingjun's worker and job files."""
    try:
        if os.path.isdir(path):
            return _from_lingjun(lingjun.read_folder(path, style or TimeStyle()))
        return parse_trace(read_text(path), style)
    except InputError as error:
        raise error.at(str(path)) from None


def parse_trace(text: str, style: TimeStyle | None = None) -> Trace:
    if not text.strip():
        raise InputError("the file is empty")
    style = style or TimeStyle()
    table = find_table(text, lambda keys: len(_roles(keys)))
    if missing := _missing_columns(table):
        if (gangs := lingjun.read_file(text, style)) is not None:
            return _from_lingjun(gangs)
        raise InputError(
            f"{'no column has' if table else 'no header line names the columns for'} "
            f"{'; '.join(missing)}. From Slurm, use: sacct -a -X -P --format={SACCT_FORMAT}"
        )
    assert table is not None
    reader = _Reader(table, style)
    return _collect(reader.jobs(), reader.assumed)


def _from_lingjun(gangs: Iterable[lingjun.Gang | str]) -> Trace:
    return _collect(gang if isinstance(gang, str) else TraceJob(**gang._asdict()) for gang in gangs)


def _collect(read: Iterable[TraceJob | str], assumed: tuple[str, ...] = ()) -> Trace:
    jobs = []
    skipped: Counter[str] = Counter()
    for job in read:
        if isinstance(job, str):
            skipped[job] += 1
        else:
            jobs.append(job)
    if not jobs:
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in skipped.items())
        raise InputError(f"there is no GPU job that ran ({causes or 'no rows below the header'})")
    return Trace(sorted(jobs, key=lambda job: job.submit_s), dict(skipped), assumed)


def _roles(keys: Sequence[str]) -> set[str]:
    return {role for role, names in _COLUMNS.items() if any(name in keys for name in names)}


def _missing_columns(table: Table | None) -> list[str]:
    found = _roles(table.keys if table else [])
    present = {
        "the submission time (submission_time, or Submit)": "submit" in found,
        "the run time (duration, or Elapsed, or Start and End)": (
            "duration" in found or {"start", "end"} <= found
        ),
        "the GPUs (num_gpu, or AllocTRES)": "gpus" in found or "tres" in found,
    }
    return [what for what, there in present.items() if not there]


class _Reader:
    def __init__(self, table: Table, style: TimeStyle) -> None:
        found = {r: at for r, names in _COLUMNS.items() if (at := table.column(names)) is not None}
        self._headings = {role: table.headings[at] for role, at in found.items()}
        self._rows = [
            (line, {role: row[at] for role, at in found.items()}) for line, row in table.rows()
        ]
        self._from_slurm = "tres" in found
        self._limit_in_minutes = self._from_slurm and "timelimit" in table.keys
        numbers = self._values("submit", "duration", "start", "end", "gpus", "gbps")
        numbers += self._values("limit", "limit_minutes", "comm_fraction")
        self._mark = decimal_mark((cell.rstrip("% ") for cell in numbers), table.separator)
        self._times = Times(self._values("submit", "start", "end"), self._mark, style)
        # Slurm's are ranks in its queue, even where they happen to be small.
        priorities = self._values("priority")
        self._has_priorities = not self._from_slurm and None not in map(cells.priority, priorities)
        self.assumed: tuple[str, ...] = ()
        if priorities and not self._has_priorities:
            self.assumed = (
                "one priority for all jobs, as the trace's are not on a scale of 0 to 7",
            )

    def jobs(self) -> Iterator[TraceJob | str]:
        """Each job, or why its row is skipped."""
        for line, row in self._rows:
            try:
                yield self._read(line, row)
            except InputError as error:
                raise error.at(f"line {line}") from None

    def _values(self, *roles: str) -> list[str]:
        there = [role for role in roles if role in self._headings]
        return [row[role] for role in there for _, row in self._rows if cells.has_value(row[role])]

    def _read(self, line: int, row: dict[str, str]) -> TraceJob | str:
        def optional(role: str, parse: Callable[[str], _Value]) -> _Value | None:
            try:
                return parse(row[role]) if role in row and cells.has_value(row[role]) else None
            except InputError as error:
                raise error.at(self._headings[role]) from None

        def required(role: str, parse: Callable[[str], _Value]) -> _Value:
            if (value := optional(role, parse)) is None:
                raise InputError(f"{self._headings[role]} has no value")
            return value

        times, mark = self._times, self._mark
        if self._from_slurm and _STEP.match(row.get("id", "")):
            return "job steps"
        start = optional("start", times.moment)
        if "start" in row and start is None:
            return "never started"
        if "gpus" in row:
            gpus = required("gpus", partial(parse_count, mark=mark))
        else:
            gpus = optional("tres", cells.gpus_in_tres) or 0
        if not gpus:
            return "no GPUs"
        cells.check_gpus(gpus)
        if "duration" in row:
            duration = required("duration", times.duration)
        elif start is None or (end := optional("end", times.moment)) is None:
            return "still running"
        elif (duration := end - start) < 0:
            raise InputError("the job ends before it starts")
        if self._from_slurm and not duration:
            return "never started"
        return TraceJob(
            line,
            required("submit", times.moment),
            duration,
            gpus,
            optional("hosts", partial(cells.host_count, mark=mark)),
            optional("profile", cells.profile),
            optional("gbps", partial(cells.rate, mark=mark)),
            optional("limit_minutes", partial(times.limit, in_minutes=True))
            or optional("limit", partial(times.limit, in_minutes=self._limit_in_minutes)),
            optional("parallelism", partial(cells.parallelism, gpus=gpus)) or (),
            optional("comm_fraction", partial(cells.fraction, mark=mark)),
            optional("priority", cells.priority) if self._has_priorities else None,
        )
