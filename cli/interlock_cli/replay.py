"""interlock replay"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from interlock_admission.demand import DEFAULT_PROFILE, PROFILES
from interlock_admission.queue import QueueRules
from interlock_cli.local import queue_options, with_assumptions
from interlock_cli.options import duration
from interlock_cli.output import json_option, print_fields, print_json, print_table, refusing
from interlock_replay.faults import during, onto, read_faults
from interlock_replay.report import fault_report, report
from interlock_replay.simulation import POLICIES, Adversity, simulate
from interlock_replay.steady import steady_trace
from interlock_replay.times import UNITS, TimeStyle
from interlock_replay.trace import SACCT_FORMAT, read_trace
from interlock_replay.workload import build_workload
from interlock_topology.errors import InputError
from interlock_topology.formats import Assumptions, read_fabric
from interlock_topology.names import counted
from interlock_topology.topology import Topology


def _time(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


_COUNT, _SHARE, _MEAN = "{:,}".format, "{:.1%}".format, "{:.2f}".format
_Row = tuple[str, str, Callable[[Any], str]]
_ROWS: tuple[_Row, ...] = (
    ("Jobs", "jobs", _COUNT),
    ("  completed", "completed", _COUNT),
    ("  that could never fit", "refused", _COUNT),
    ("  that had to wait", "waited", _COUNT),
    ("Wait, mean", "mean_wait_s", _time),
    ("  p50", "p50_wait_s", _time),
    ("  p99", "p99_wait_s", _time),
    ("  longest", "max_wait_s", _time),
    ("Completion time, mean", "mean_jct_s", _time),
    ("  p99", "p99_jct_s", _time),
    ("GPUs in use, mean", "gpu_utilisation", _SHARE),
    ("Racks per multi-host job", "mean_racks", _MEAN),
    ("  fewest possible", "mean_fewest_racks", _MEAN),
)
_HOURS = "{:,.0f}".format
_FAULT_ROWS: tuple[_Row, ...] = (
    ("Faults", "faults", _COUNT),
    ("  jobs stopped", "interruptions", _COUNT),
    ("  hosts replaced", "replacements", _COUNT),
    ("  jobs placed on a faulty host", "placed_on_faulty_hosts", _COUNT),
    ("  hosts that never came back", "hosts_not_back", _COUNT),
    ("GPU-hours waiting for a host", "stalled_gpu_hours", _HOURS),
    ("  restarting", "restart_gpu_hours", _HOURS),
    ("  both, without spares", "lost_gpu_hours_without_spares", _HOURS),
    ("GPU-hours that spares save", "spares_saved_gpu_hours", _HOURS),
    ("  that they cost", "spares_cost_gpu_hours", _HOURS),
    ("  of those, while jobs waited", "spares_cost_gpu_hours_while_jobs_waited", _HOURS),
    ("Wait without spares, mean", "mean_wait_s_without_spares", _time),
)


@click.command(epilog=f"\b\nFrom Slurm: sacct -a -X -P -S 2026-01-01 --format={SACCT_FORMAT}")
@click.option("--fabric", type=click.Path(path_type=Path), required=True)
@click.option("--trace", type=click.Path(path_type=Path), help="CSV, or sacct -P.")
@click.option("--faults", type=click.Path(path_type=Path), help="A trace of hosts' faults.")
@click.option(
    "--load",
    type=click.FloatRange(0.01, 1),
    default=0.8,
    show_default=True,
    help="With --faults and no --trace: the share of hosts that generated jobs ask for.",
)
@click.option(
    "--restart-cost",
    type=duration,
    default="20m",
    show_default=True,
    metavar="TIME",
    help="What a job loses to a fault, once it has sound hosts again.",
)
@click.option(
    "--spares",
    type=click.IntRange(0, 1024),
    default=1,
    show_default=True,
    help="With --faults: hosts of each type to keep in each zone.",
)
@click.option("--seed", type=int, default=0, help="For generated jobs, and to map faults to hosts.")
@click.option("--policy", "policies", type=click.Choice(POLICIES), multiple=True, default=POLICIES)
@click.option(
    "--profile",
    type=click.Choice(list(PROFILES)),
    default=DEFAULT_PROFILE,
    show_default=True,
    help="The traffic of jobs for which the trace gives none.",
)
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates like 01/02/2026.")
@click.option("--time-unit", type=click.Choice(list(UNITS)), help="Of moments that are numbers.")
@json_option
@queue_options
@with_assumptions
def replay(
    fabric: Path,
    trace: Path | None,
    faults: Path | None,
    load: float,
    restart_cost: float,
    spares: int,
    seed: int,
    policies: tuple[str, ...],
    profile: str,
    date_order: str | None,
    time_unit: str | None,
    as_json: bool,
    patience: float,
    promote_after: float,
    assumptions: Assumptions,
) -> None:
    """Run a job trace through the server's own admission code, in simulated time."""
    style = TimeStyle(date_order == "dmy" if date_order else None, time_unit)
    with refusing(InputError):
        jobs = read_trace(trace, style) if trace else None
        listed = read_faults(faults, style) if faults else []
        reading = read_fabric(fabric, assumptions)
        topology = Topology(reading.fabric)
        listed, assumed = onto(topology, listed, seed)
        if jobs is None and not listed:
            raise click.UsageError("give --trace, --faults or both")
        if jobs is None:
            span = listed[0].start_s, max(fault.end_s for fault in listed)
            jobs, described = steady_trace(topology, load, *span, seed)
            assumed.append(described)
    if listed:
        last_s = max(job.submit_s + job.duration_s for job in jobs.jobs)
        listed, moved = during(listed, jobs.jobs[0].submit_s, last_s)
        assumed += [
            *moved,
            f"{_time(restart_cost)} for a restart, and {counted(spares, 'spare')} a zone",
        ]
    adversity = Adversity(listed, restart_cost, spares) if listed else Adversity()
    workload = build_workload(jobs, topology, profile)
    workload.assumed.extend([*assumed, *map(str, reading.assumed)])

    reports = {}
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        for policy in dict.fromkeys(policies):
            runs = dict.fromkeys((adversity.spares_per_zone, 0))
            advance = partial(bar.advance, bar.add_task(policy, total=len(runs) * len(jobs.jobs)))
            play = partial(
                simulate, topology, workload, QueueRules(patience, promote_after), advance
            )
            run, *baseline = (play(replace(adversity, spares_per_zone=kept)) for kept in runs)
            reports[policy] = report(topology, jobs, workload, run)
            if listed:
                reports[policy]["faults"] = fault_report(adversity, run, (baseline or [run])[0])
    if as_json:
        print_json(reports)
    else:
        _print_reports(reports)


def _rows(wanted: tuple[_Row, ...], results: list[dict[str, Any]]) -> list[tuple[str | None, ...]]:
    return [
        (label, *(None if result[key] is None else show(result[key]) for result in results))
        for label, key, show in wanted
    ]


def _print_reports(reports: dict[str, dict[str, Any]]) -> None:
    results = list(reports.values())
    first = results[0]
    rows = _rows(_ROWS, results)
    for level in first["spread"]:
        rows.append((f"Jobs within one {level}", *(_COUNT(r["spread"][level]) for r in results)))
    if "faults" in first:
        rows += _rows(_FAULT_ROWS, [result["faults"] for result in results])
    print_table(("POLICY", *reports), rows)
    click.echo()
    print_fields(
        [
            *(("Assumed", assumed) for assumed in first["assumed"]),
            *(("Skipped", f"{why}: {count:,}") for why, count in first["skipped_rows"].items()),
            *(("Never fits", why) for why in first["refusals"]),
        ]
    )
