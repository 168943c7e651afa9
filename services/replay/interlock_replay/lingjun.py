"""Alibaba's Lingjun trace: a file with a row for each pod, and another with one for each job."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from interlock_replay.cells import check_gpus, has_value
from interlock_replay.times import Times, TimeStyle
from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import decimal_mark, parse_count
from interlock_topology.formats.table import Table, find_table, heading_key
from interlock_topology.formats.text import read_text
from interlock_topology.names import quoted, some

MAX_FILES = 100

_WORKER_COLUMNS = "job_name", "worker_name", "host_ip", "RES"
_WORKER_TIMES = "gmt_created", "gmt_pod_running", "gmt_pod_finished"
_JOB_TIMES = "gmt_job_submitted", "gmt_job_finished"
_LIMIT = "job_max_running_time_minutes"
_OWN_COLUMN = {"worker": "gmt_pod_running", "job": "gmt_job_submitted"}

_Value = TypeVar("_Value")


class Gang(NamedTuple):
    """A job, at the line of its first worker."""

    line: int
    submit_s: float
    duration_s: float
    gpus: int
    hosts: int
    limit_s: float | None


class _Pod(NamedTuple):
    line: int
    name: str
    host: str
    gpus: int
    created: float | None
    started: float | None
    finished: float | None


class _Listed(NamedTuple):
    """What the job file says."""

    submitted: float | None = None
    finished: float | None = None
    limit_s: float | None = None


def read_file(text: str, style: TimeStyle) -> list[Gang | str] | None:
    """Each job, or why it is skipped. None if this is not a Lingjun file."""
    kind, table = _recognise(text)
    if kind == "job":
        raise InputError(
            "this is Lingjun's job file, which has no GPU counts; "
            "give the worker file, or a folder that holds both"
        )
    return _join(_read_pods(table, style), {}) if table else None


def read_folder(folder: Path, style: TimeStyle) -> list[Gang | str]:
    files = _find_files(folder)

    def read(kind: str, reader: Callable[[Table, TimeStyle], _Value]) -> _Value:
        name, table = files[kind]
        try:
            return reader(table, style)
        except InputError as error:
            raise error.at(name) from None

    pods, listed = read("worker", _read_pods), read("job", _read_listed)
    if pods and listed.keys().isdisjoint(pods):
        raise InputError(f"{files['job'][0]} and {files['worker'][0]} have no job_name in common")
    try:
        return _join(pods, listed)
    except InputError as error:
        raise error.at(files["worker"][0]) from None


def _recognise(text: str) -> tuple[str | None, Table | None]:
    for kind, column in _OWN_COLUMN.items():
        if table := find_table(text, partial(_is_header, heading_key(column))):
            return kind, table
    return None, None


def _is_header(own_key: str, keys: Sequence[str]) -> bool:
    return own_key in keys and "jobname" in keys


def _find_files(folder: Path) -> dict[str, tuple[str, Table]]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    except OSError as error:
        raise InputError(f"cannot read the folder: {error.strerror}") from None
    if len(paths) > MAX_FILES:
        raise InputError(f"the folder has {len(paths):,} files; the limit is {MAX_FILES}")
    files: dict[str, tuple[str, Table]] = {}
    unread = []
    for path in paths:
        try:
            kind, table = _recognise(read_text(path))
        except InputError as error:
            unread.append(f"; {error.at(path.name)}")
            continue
        if kind in files:
            raise InputError(f"there are two {kind} files, {files[kind][0]} and {path.name}")
        if kind and table:
            files[kind] = path.name, table
    for kind, column in _OWN_COLUMN.items():
        if kind not in files:
            raise InputError(
                "a folder must hold Lingjun's worker and job files, and this has no "
                f"{kind} file (with job_name and {column}); for any other trace, or the worker "
                f"file alone, give the file{''.join(unread[:1])}"
            )
    return files


def _read_pods(table: Table, style: TimeStyle) -> dict[str, list[_Pod]]:
    pods = defaultdict(list)
    for row in _rows(table, style, _WORKER_COLUMNS, _WORKER_TIMES):
        if not (job := row.cells["job_name"]):
            raise InputError(f"line {row.line}: job_name has no value")
        name = row.cells["worker_name"] or str(row.line)
        host = row.value("host_ip", str) or name
        gpus = row.value("RES", _gpus_in_resources) or 0
        pods[job].append(_Pod(row.line, name, host, gpus, *map(row.moment, _WORKER_TIMES)))
    return pods


def _read_listed(table: Table, style: TimeStyle) -> dict[str, _Listed]:
    listed: dict[str, _Listed] = {}
    limit = [_LIMIT] if heading_key(_LIMIT) in table.keys else []
    for row in _rows(table, style, ["job_name", *limit], _JOB_TIMES):
        job = _Listed()
        if not row.spills:
            minutes = row.value(_LIMIT, row.count)
            submitted, finished = map(row.moment, _JOB_TIMES)
            job = _Listed(submitted, finished, 60.0 * minutes if minutes else None)
        listed.setdefault(row.cells["job_name"], job)
    return listed


def _join(pods: dict[str, list[_Pod]], listed: dict[str, _Listed]) -> list[Gang | str]:
    jobs = []
    for name, own in pods.items():
        try:
            jobs.append(_gang(own, listed.get(name, _Listed())))
        except InputError as error:
            raise error.at(f"line {own[0].line}") from None
    return [*jobs, *("no workers" for name in listed if name not in pods)]


def _gang(pods: list[_Pod], listed: _Listed) -> Gang | str:
    """It holds its GPUs from the first pod's start to the last one's end."""
    if not any(pod.gpus for pod in pods):
        return "no GPUs"
    ran = sorted(
        (pod.started, pod.line, pod) for pod in pods if pod.gpus and pod.started is not None
    )
    if not ran:
        return "never started"
    start = ran[0][0]
    ends = (pod.finished for *_, pod in ran if pod.finished is not None)
    if (end := max(ends, default=listed.finished)) is None:
        return "still running"
    if end <= start:
        return "no run time"  # times are whole minutes
    # A pod that is started again has a row for each try.
    workers = {pod.name: pod for *_, pod in ran}.values()
    check_gpus(gpus := sum(pod.gpus for pod in workers))
    submitted = listed.submitted
    if submitted is None or submitted > start:
        submitted = min([start, *(pod.created for pod in pods if pod.created is not None)])
    hosts = len({pod.host for pod in workers})
    return Gang(pods[0].line, submitted, end - start, gpus, hosts, listed.limit_s)


def _gpus_in_resources(cell: str) -> int:
    try:
        resources = json.loads(cell.lower())
    except (ValueError, RecursionError):
        resources = None
    if not isinstance(resources, dict):
        raise InputError(f'{quoted(cell)} is not JSON like {{"nvidia.com/gpu": "8"}}')
    return parse_count(str(resources.get("nvidia.com/gpu", 0)), ".")


@dataclass(frozen=True, slots=True)
class _Row:
    line: int
    cells: dict[str, str]
    spills: bool
    """It reaches the columns that have no name, so its cells are not under their headings."""
    times: Times
    mark: str | None

    def value(self, column: str, parse: Callable[[str], _Value]) -> _Value | None:
        try:
            return parse(cell) if has_value(cell := self.cells.get(column, "")) else None
        except InputError as error:
            raise error.at(column).at(f"line {self.line}") from None

    def moment(self, column: str) -> float | None:
        return self.value(column, self.times.moment)

    def count(self, cell: str) -> int:
        return parse_count(cell, self.mark)


def _rows(
    table: Table, style: TimeStyle, columns: Sequence[str], moments: Sequence[str]
) -> Iterator[_Row]:
    found = {name: table.column([heading_key(name)]) for name in (*columns, *moments)}
    if missing := [name for name, at in found.items() if at is None]:
        raise InputError(f"this Lingjun file has no column {some(missing)}")
    last = max(at for at, key in enumerate(table.keys) if not key.startswith("unnamed"))
    rows = [
        (line, {name: cells[at or 0] for name, at in found.items()}, any(cells[last + 1 :]))
        for line, cells in table.rows()
    ]
    sound = [cells for _, cells, spills in rows if not spills]
    dates = list(dict.fromkeys(cells[name] for cells in sound for name in moments))
    mark = decimal_mark([*dates, *(cells.get(_LIMIT, "") for cells in sound)], table.separator)
    times = Times(dates, mark, style)
    return (_Row(*row, times, mark) for row in rows)
