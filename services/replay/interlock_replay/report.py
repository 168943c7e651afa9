"""The figures of a replay."""

import math
from typing import Any

import numpy as np

from interlock_control.records import Job
from interlock_replay.simulation import Adversity, Run
from interlock_replay.trace import Trace
from interlock_replay.workload import Workload
from interlock_topology.topology import RACK, Topology

_REFUSALS_SHOWN = 5
_HOUR = 3600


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


def fault_report(adversity: Adversity, run: Run, without_spares: Run) -> dict[str, Any]:
    """Without spares a job still takes the first free host, ahead of the queue."""
    toll, before = run.toll, without_spares.toll
    lost, would_lose = (one.stalled + one.restarting for one in (toll, before))
    waits = [
        job.admitted_at - job.submitted_at
        for job in without_spares.completed
        if job.admitted_at is not None
    ]
    return {
        "faults": len(adversity.faults),
        "faulty_hosts": len({fault.host for fault in adversity.faults}),
        "restart_s": adversity.restart_s,
        "spares_per_zone": adversity.spares_per_zone,
        "interruptions": toll.interruptions,
        "replacements": toll.replacements,
        "placed_on_faulty_hosts": toll.placed_on_faulty,
        "hosts_not_back": toll.hosts_left_out,
        "breaker_trips": toll.breaker_trips,
        "stalled_gpu_hours": toll.stalled / _HOUR,
        "restart_gpu_hours": toll.restarting / _HOUR,
        "lost_gpu_hours_without_spares": would_lose / _HOUR,
        "spares_saved_gpu_hours": (would_lose - lost) / _HOUR,
        "spares_cost_gpu_hours": toll.spare / _HOUR,
        "spares_cost_gpu_hours_while_jobs_waited": toll.spare_while_jobs_waited / _HOUR,
        "mean_wait_s_without_spares": float(np.mean(waits)) if waits else None,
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
