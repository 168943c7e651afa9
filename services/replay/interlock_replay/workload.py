"""Turns a trace's jobs into requests, and says what it had to assume."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from interlock_admission.demand import DEFAULT_MAX_SLOWDOWN, Demand
from interlock_replay.trace import Trace, TraceJob
from interlock_topology.names import counted
from interlock_topology.topology import Topology


@dataclass(frozen=True)
class Workload:
    jobs: list[tuple[TraceJob, Demand]]
    assumed: list[str]


def build_workload(trace: Trace, topology: Topology, default_profile: str) -> Workload:
    usual_size = int(np.bincount(topology.gpus).argmax())
    sizes = set(topology.gpus.tolist())
    jobs = []
    guessed: Counter[str] = Counter()
    for job in trace.jobs:
        gpus, each = job.gpus, None
        if (
            job.hosts
            and job.hosts > 1
            and gpus % job.hosts == 0
            and gpus // job.hosts <= max(sizes)
        ):
            each = gpus // job.hosts
        elif gpus > max(sizes) and all(gpus % size for size in sizes):
            gpus = math.ceil(gpus / usual_size) * usual_size
            guessed["size"] += 1
        guessed["profile"] += job.profile is None
        guessed["gbps"] += job.gbps is None
        demand = Demand(gpus, each, profile=job.profile or default_profile, gbps=job.gbps)
        jobs.append((job, demand))

    assumed = {
        "profile": f"the traffic profile {default_profile}",
        "gbps": f"the default guarantee (at most {DEFAULT_MAX_SLOWDOWN:.0%} slower than alone)",
        "size": "whole hosts, rounding the GPUs up,",
    }
    return Workload(
        jobs,
        [
            *(
                f"{what} for {counted(guessed[k], 'job')}"
                for k, what in assumed.items()
                if guessed[k]
            ),
            "one tenant with no quota, and run times that the network does not change",
        ],
    )
