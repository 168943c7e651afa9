"""The figures of a replay."""

import math
from typing import Any

import numpy as np

from interlock_control.records import Job
from interlock_replay.simulation import Run
from interlock_replay.trace import Trace
from interlock_replay.workload import Workload
from interlock_topology.topology import RACK, Topology

_REFUSALS_SHOWN = 5


def report(topology: Topology, trace: Trace, workload: Workload, run: Run) -> dict[str, Any]:
    """A figure that has no jobs behind it, or needs a network simulator, is None."""
    times = np.array(
        [(job.submitted_at, job.admitted_at, job.released_at) for job in run.completed], dtype=float
    ).reshape(-1, 3)
    submitted, admitted, released = times.T
    waits, completions = admitted - submitted, released - submitted
    gpus = np.array([job.request.demand.gpus for job in run.completed])
    makespan = float(released.max() - submitted.min()) if run.completed else 0.0
    used = float((gpus * (released - admitted)).sum())

    def percentile(values: np.ndarray, rank: float) -> float | None:
        return float(np.percentile(values, rank)) if len(values) else None

    return {
        "jobs": len(workload.jobs),
        "completed": len(run.completed),
        "refused": len(run.refused),
        "waited": int(np.count_nonzero(waits)),
        "mean_wait_s": float(waits.mean()) if run.completed else None,
        "p50_wait_s": percentile(waits, 50),
        "p99_wait_s": percentile(waits, 99),
        "max_wait_s": percentile(waits, 100),
        "mean_jct_s": float(completions.mean()) if run.completed else None,
        "p99_jct_s": percentile(completions, 99),
        "makespan_s": makespan,
        "gpu_utilisation": used / (makespan * int(topology.gpus.sum())) if makespan else None,
        **_spread(topology, run.completed),
        "slowdown_p75": None,
        "slowdown_p99": None,
        "lost_gpu_hours": None,
        "assumed": workload.assumed,
        "skipped_rows": trace.skipped,
        "refusals": run.refused[:_REFUSALS_SHOWN],
    }


def _spread(topology: Topology, jobs: list[Job]) -> dict[str, Any]:
    names = ("nvlink", *topology.levels)
    spread = dict.fromkeys(("host", *names[not topology.has_nvlink_domains :]), 0)
    largest_rack = int(np.diff(topology.domain_start[RACK]).max())
    racks, fewest = [], []
    for job in jobs:
        assert job.grant is not None
        if len(job.grant.hosts) == 1:
            spread["host"] += 1
            continue
        hosts = np.array([topology.host_index[name] for name in job.grant.hosts])
        spread[names[topology.span(hosts)]] += 1
        racks.append(len(np.unique(topology.domain_of[RACK, hosts])))
        fewest.append(math.ceil(len(hosts) / largest_rack))
    return {
        "spread": spread,
        "mean_racks": float(np.mean(racks)) if racks else None,
        "mean_fewest_racks": float(np.mean(fewest)) if racks else None,
    }
