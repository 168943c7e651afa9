"""One test of one pair of hosts, and how it is taken from a log."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from interlock_diagnosis.nccl_log import Run
from interlock_diagnosis.preflight.layout import Pair

_LONGEST_FAILURE = 160

# A run that never starts lists no ranks, and one that is killed does not say so. The logs that
# Interlock keeps have a line for each.
HOSTS_NOTE = "# interlock preflight, hosts: "
FAILURE_NOTE = "# interlock preflight, failed: "
_HOSTS = re.compile(rf"^{HOSTS_NOTE}(\S++) (\S++)", re.MULTILINE)
_FAILURE = re.compile(rf"^{FAILURE_NOTE}(.+)", re.MULTILINE)


class Benchmark(NamedTuple):
    """Only results of the same one can be compared."""

    collective: str | None = None
    ranks: int = 0
    gpus: str = ""
    largest_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Trial:
    hosts: Pair
    busbw: Mapping[Benchmark, float] = field(default_factory=dict)
    """Peaks, in GB/s."""
    failure: str | None = None
    wrong_sums: bool = False
    sums_checked: bool = True


def noted_hosts(text: str) -> tuple[str, ...]:
    return match.groups() if (match := _HOSTS.search(text)) else ()


def noted_failure(text: str) -> str | None:
    return match[1] if (match := _FAILURE.search(text)) else None


def trial_of(hosts: Pair, runs: Sequence[Run], failure: str | None = None) -> Trial:
    """`failure` is how the command ended, if it ended badly."""
    failure = next((run.failure for run in runs if run.failure), failure)
    if not runs:
        failure = failure or "no output of nccl-tests"
    elif any(run.status == "cut_short" for run in runs):
        failure = failure or "the output is cut short"
    # Some sites run the program once for each size.
    sweeps: dict[Benchmark, tuple[int, float]] = {}
    for run in runs:
        if (peak := run.peak()) is not None:
            key = Benchmark(run.collective, len(run.devices), " and ".join(run.gpus))
            largest, best = sweeps.get(key, (0, 0.0))
            sweeps[key] = max(largest, *(row.size_bytes for row in run.rows)), max(best, peak)
    return Trial(
        hosts,
        {key._replace(largest_bytes=size): peak for key, (size, peak) in sweeps.items()},
        failure and failure[:_LONGEST_FAILURE],
        wrong_sums=any(run.wrong_sums for run in runs),
        sums_checked=any(run.table and run.table.checks_sums for run in runs),
    )
