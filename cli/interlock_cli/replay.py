"""interlock replay"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from interlock_admission.demand import DEFAULT_PROFILE, PROFILES
from interlock_admission.queue import QueueRules
from interlock_cli.local import queue_options, with_assumptions
from interlock_cli.output import json_option, print_fields, print_json, print_table, refusing
from interlock_replay.report import report
from interlock_replay.simulation import POLICIES, simulate
from interlock_replay.times import UNITS, TimeStyle
from interlock_replay.trace import SACCT_FORMAT, read_trace
from interlock_replay.workload import build_workload
from interlock_topology.errors import InputError
from interlock_topology.formats import Assumptions, read_fabric
from interlock_topology.topology import Topology


def _time(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


_COUNT, _SHARE, _MEAN = "{:,}".format, "{:.1%}".format, "{:.2f}".format
_ROWS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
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


@click.command(epilog=f"\b\nFrom Slurm: sacct -a -X -P -S 2026-01-01 --format={SACCT_FORMAT}")
@click.option("--fabric", type=click.Path(path_type=Path), required=True)
@click.option("--trace", type=click.Path(path_type=Path), required=True, help="CSV, or sacct -P.")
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
    trace: Path,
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
    with refusing(InputError):
        jobs = read_trace(trace, TimeStyle(date_order == "dmy" if date_order else None, time_unit))
        reading = read_fabric(fabric, assumptions)
    topology = Topology(reading.fabric)
    workload = build_workload(jobs, topology, profile)
    workload.assumed.extend(map(str, reading.assumed))

    reports = {}
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        for policy in dict.fromkeys(policies):
            advance = partial(bar.advance, bar.add_task(policy, total=len(workload.jobs)))
            run = simulate(topology, workload, QueueRules(patience, promote_after), advance)
            reports[policy] = report(topology, jobs, workload, run)
    if as_json:
        print_json(reports)
    else:
        _print_reports(reports)


def _print_reports(reports: dict[str, dict[str, Any]]) -> None:
    results = list(reports.values())
    first = results[0]
    rows = [
        (label, *(None if result[key] is None else show(result[key]) for result in results))
        for label, key, show in _ROWS
    ]
    for level in first["spread"]:
        rows.append((f"Jobs within one {level}", *(_COUNT(r["spread"][level]) for r in results)))
    print_table(("POLICY", *reports), rows)
    click.echo()
    print_fields(
        [
            *(("Assumed", assumed) for assumed in first["assumed"]),
            *(("Skipped", f"{why}: {count:,}") for why, count in first["skipped_rows"].items()),
            *(("Never fits", why) for why in first["refusals"]),
        ]
    )
