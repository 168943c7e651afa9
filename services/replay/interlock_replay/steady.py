"""A generated trace: multi-host jobs that arrive at random, at a steady rate."""

import random

from interlock_replay.trace import Trace, TraceJob
from interlock_replay.workload import usual_host
from interlock_topology.errors import InputError
from interlock_topology.topology import Topology

MEAN_DURATION_S = 86_400.0
MAX_JOBS = 1_000_000

_LARGEST_SHARE = 1 / 7
_WARM_UP_S = 3 * MEAN_DURATION_S


def steady_trace(
    topology: Topology, load: float, first_s: float, last_s: float, seed: int
) -> tuple[Trace, str]:
    """It asks for `load` of the hosts from `first_s` to `last_s`. With a line that describes it."""
    rng, hosts = random.Random(seed), len(topology.hosts)
    gpus_each = usual_host(topology)
    sizes = [2**power for power in range(1, max(2, int(hosts * _LARGEST_SHARE).bit_length()))]
    per_s = load * hosts / (MEAN_DURATION_S * sum(sizes) / len(sizes))
    now = first_s - _WARM_UP_S
    if per_s * (last_s - now) > MAX_JOBS:
        raise InputError(f"a load for that long would be over the limit of {MAX_JOBS:,} jobs")
    jobs: list[TraceJob] = []
    while now <= last_s:
        duration_s, size = rng.expovariate(1 / MEAN_DURATION_S), rng.choice(sizes)
        jobs.append(TraceJob(len(jobs) + 1, now, duration_s, size * gpus_each))
        now += rng.expovariate(per_s)
    described = (
        f"generated jobs, by seed {seed}: {load:.0%} load, on {' or '.join(map(str, sizes))} "
        "hosts, for a day on average"
    )
    return Trace(jobs, {}), described
