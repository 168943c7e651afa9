"""Reads a job trace: a CSV with the usual column names, or the output of `sacct -P`."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from interlock_admission.demand import PROFILES
from interlock_replay.times import Times, TimeStyle
from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import decimal_mark, parse_count, parse_number
from interlock_topology.formats.table import Table, find_table, heading_key
from interlock_topology.formats.text import read_text
from interlock_topology.names import quoted

SACCT_FORMAT = "JobID,Submit,Start,End,Elapsed,NNodes,AllocTRES"
MAX_GPUS = 2**21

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
}
_NO_VALUE = frozenset(("", "unknown", "none", "n/a", "na", "nan", "null", "-"))
_STEP = re.compile(r"[0-9]+(?:[_+][^.]*)?\.")
_GPU_TRES = re.compile(r"(?:gres/)?gpu(:[^=]*)?[=:]([0-9]{1,9})", re.IGNORECASE)
_PROFILE_BY_KEY = {heading_key(name): name for name in PROFILES}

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


@dataclass(frozen=True)
class Trace:
    jobs: list[TraceJob]
    """In order of submission."""
    skipped: dict[str, int]
    """Rows that are not GPU jobs which ran, counted by cause."""


def read_trace(path: Path, style: TimeStyle | None = None) -> Trace:
    try:
        return parse_trace(read_text(path), style)
    except InputError as error:
        raise error.at(str(path)) from None


def parse_trace(text: str, style: TimeStyle | None = None) -> Trace:
    if not text.strip():
        raise InputError("the file is empty")
    table = find_table(text, lambda keys: len(_roles(keys)))
    _check_columns(table)
    assert table is not None
    found = {r: at for r, names in _COLUMNS.items() if (at := table.column(names)) is not None}

    rows = [(line, {role: cells[at] for role, at in found.items()}) for line, cells in table.rows()]
    reader = _RowReader(table, found, [cells for _, cells in rows], style or TimeStyle())
    jobs = []
    skipped: Counter[str] = Counter()
    for line, cells in rows:
        try:
            job = reader.read(line, cells)
        except InputError as error:
            raise error.at(f"line {line}") from None
        if isinstance(job, str):
            skipped[job] += 1
        else:
            jobs.append(job)
    if not jobs:
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in skipped.items())
        raise InputError(f"there is no GPU job that ran ({causes or 'no rows below the header'})")
    return Trace(sorted(jobs, key=lambda job: job.submit_s), dict(skipped))


def _roles(keys: Sequence[str]) -> set[str]:
    return {role for role, names in _COLUMNS.items() if any(name in keys for name in names)}


def _check_columns(table: Table | None) -> None:
    found = _roles(table.keys if table else [])
    present = {
        "the submission time (submission_time, or Submit)": "submit" in found,
        "the run time (duration, or Elapsed, or Start and End)": (
            "duration" in found or {"start", "end"} <= found
        ),
        "the GPUs (num_gpu, or AllocTRES)": "gpus" in found or "tres" in found,
    }
    if missing := [what for what, there in present.items() if not there]:
        raise InputError(
            f"{'no column has' if table else 'no header line names the columns for'} "
            f"{'; '.join(missing)}. From Slurm, use: sacct -a -X -P --format={SACCT_FORMAT}"
        )


class _RowReader:
    def __init__(
        self,
        table: Table,
        found: dict[str, int],
        rows: list[dict[str, str]],
        style: TimeStyle,
    ) -> None:
        def cells(*roles: str) -> list[str]:
            return [row[role] for role in roles if role in found for row in rows]

        self._headings = {role: table.headings[column] for role, column in found.items()}
        self._from_slurm = "tres" in found
        numbers = cells("submit", "duration", "start", "end", "gpus", "gbps")
        self._mark = decimal_mark(numbers, table.separator)
        self._times = Times(cells("submit", "start", "end"), self._mark, style)

    def read(self, line: int, cells: dict[str, str]) -> TraceJob | str:
        """The job, or why the row is skipped."""

        def optional(role: str, parse: Callable[[str], _Value]) -> _Value | None:
            if cells.get(role, "").casefold() in _NO_VALUE:
                return None
            try:
                return parse(cells[role])
            except InputError as error:
                raise error.at(self._headings[role]) from None

        def required(role: str, parse: Callable[[str], _Value]) -> _Value:
            if (value := optional(role, parse)) is None:
                raise InputError(f"{self._headings[role]} has no value")
            return value

        if self._from_slurm and _STEP.match(cells.get("id", "")):
            return "job steps"
        start = optional("start", self._times.moment)
        if "start" in cells and start is None:
            return "never started"
        gpus = required("gpus", self._count) if "gpus" in cells else optional("tres", _gpus_in_tres)
        if not gpus:
            return "no GPUs"
        if gpus > MAX_GPUS:
            raise InputError(f"{gpus:,} GPUs is past the limit of {MAX_GPUS:,}")
        if "duration" in cells:
            duration = required("duration", self._times.duration)
        elif start is None or (end := optional("end", self._times.moment)) is None:
            return "still running"
        elif (duration := end - start) < 0:
            raise InputError("the job ends before it starts")
        if self._from_slurm and not duration:
            return "never started"
        return TraceJob(
            line,
            required("submit", self._times.moment),
            duration,
            gpus,
            optional("hosts", self._host_count),
            optional("profile", _profile),
            optional("gbps", self._rate),
        )

    def _count(self, cell: str) -> int:
        return parse_count(cell, self._mark)

    def _host_count(self, cell: str) -> int:
        """sacct writes 1024 as 1K, and rounds."""
        if cell.endswith("K"):
            return round(parse_number(cell[:-1], ".") * 1024)
        return self._count(cell)

    def _rate(self, cell: str) -> float:
        if not 0.001 <= (gbps := parse_number(cell, self._mark)) <= 1e6:
            raise InputError(f"{quoted(cell)} is not a rate from 0.001 to 1,000,000")
        return gbps


def _gpus_in_tres(cell: str) -> int:
    """`gres/gpu=8,gres/gpu:a100=8` is eight GPUs, not sixteen."""
    counts = [match for item in cell.split(",") if (match := _GPU_TRES.fullmatch(item.strip()))]
    untyped = [int(match[2]) for match in counts if not match[1]]
    return untyped[0] if untyped else sum(int(match[2]) for match in counts)


def _profile(cell: str) -> str:
    if (profile := _PROFILE_BY_KEY.get(heading_key(cell))) is None:
        raise InputError(f"{quoted(cell)} is not one of {', '.join(PROFILES)}")
    return profile
