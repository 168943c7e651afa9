"""Time to decide one admission in the pure core, on a large fabric that is 85% full.

The baseline picks hosts by free GPUs alone: a best fit over racks, with no look at any link.
"""

import random
import time
from collections import Counter, defaultdict
from dataclasses import replace

import click
import numpy as np

import interlock_control as control
from interlock_admission.demand import Demand, Dimension
from interlock_admission.queue import QueueRules
from interlock_admission.tenants import Tenant
from interlock_control.commands import Release, ReplaceFabric, Submit
from interlock_control.records import Records, Request, StoredFabric
from interlock_control.state import State
from interlock_topology.generate import PRESETS, generate
from interlock_topology.topology import RACK, Topology

FULL = 0.85


def three_dimensional(hosts):
    stages = 2 if hosts < 64 else 8
    sizes = {"tp": 8, "dp": hosts // stages, "pp": stages}
    return Demand(8 * hosts, parallelism=tuple(Dimension(*pair) for pair in sizes.items()))


def submit(state, job_id, demand, queue=False):
    return control.apply(state, Submit(Request(job_id, "t", demand, queue=queue)), 0).decision


def release(state, job_id):
    control.apply(state, Release(job_id), 0)
    list(control.settle(state, 0))


def fill(state, rng):
    """Fills the fabric with jobs of 2 to 256 hosts, then ends some at random."""
    free, total = state.planner.ledger.free_gpus, state.planner.topology.gpus.sum()
    for number in range(5000):
        if free.sum() > total // 100:
            submit(state, f"fill{number}", three_dimensional(2 ** rng.randint(1, 8)))
    while free.sum() < (1 - FULL) * total:
        release(state, rng.choice(list(state.live)))


def count_only(topology, free_gpus, count):
    free = free_gpus == topology.gpus
    in_rack = np.add.reduceat(free, topology.domain_start[RACK][:-1], dtype=np.int64)
    order = np.argsort(np.where(in_rack >= count, in_rack - 10**6, -in_rack), kind="stable")
    hosts = np.flatnonzero(free)
    return hosts[np.argsort(np.argsort(order)[topology.domain_of[RACK, hosts]])[:count]]


def timed(work, *arguments):
    began = time.perf_counter()
    result = work(*arguments)
    return (time.perf_counter() - began) * 1000, result


@click.command(help=__doc__)
@click.option("--preset", default="campus-131k", type=click.Choice(list(PRESETS)))
@click.option("--seeds", default=5)
def main(preset, seeds):
    topology = Topology(generate(PRESETS[preset]))
    times, baseline = defaultdict(list), defaultdict(list)
    for seed in range(seeds):
        rng = random.Random(seed)
        state = State(Records(StoredFabric(topology), {"t": Tenant("t", 0)}), QueueRules(), 0)
        fill(state, rng)
        for sample in range(40):
            for hosts in (8, 64, 512):
                job_id = f"job{sample}-{hosts}"
                ms, decision = timed(submit, state, job_id, three_dimensional(hosts))
                outcome = hosts, decision.reason.code if decision.reason else "admitted"
                times[outcome].append(ms)
                release(state, job_id)
                free_gpus = state.planner.ledger.free_gpus
                baseline[outcome].append(timed(count_only, topology, free_gpus, hosts)[0])
            # So that no two samples see the same fabric, one job makes way for its like.
            ended = state.live[rng.choice(list(state.live))]
            release(state, ended.id)
            submit(state, f"churn{sample}", ended.request.demand)

    print("hosts  outcome    samples  p50 ms  p99 ms  baseline p50 ms")
    for (hosts, outcome), own in sorted(times.items()):
        p50, p99 = np.percentile(own, [50, 99])
        plain = np.median(baseline[hosts, outcome])
        print(f"{hosts:5}  {outcome:9}  {len(own):7}  {p50:6.2f}  {p99:6.2f}  {plain:15.2f}")

    slowest_cases(state)


def slowest_cases(state):
    """Each of these holds other commands up for as long as it takes."""
    hosts = len(state.planner.topology.hosts)
    sizes = {"tp": 8, "ep": hosts // 8, "dp": 4, "pp": 2}
    grid = tuple(Dimension(*pair) for pair in sizes.items())
    ms, _ = timed(submit, state, "never", Demand(8 * hosts, parallelism=grid, gbps=399))
    print(f"Refusing a job of four dimensions on every host: {ms:.0f} ms")
    ms, _ = timed(control.apply, state, ReplaceFabric(state.records.fabric), 0)
    print(f"Booking {len(state.live)} running jobs on a new fabric: {ms:.0f} ms")

    running = list(state.live)
    free = int(state.planner.ledger.free_gpus.sum()) // 8
    for what, count, demand in (
        ("bandwidth", 50, Demand(8 * min(free, 512), profile="all_to_all")),
        ("gpus", 10_000, Demand(8 * (free + 512))),
    ):
        for number in range(count):
            gbps = 400 - number / 1000
            assert submit(state, f"{what}{number}", replace(demand, gbps=gbps), True)
        waiting = (job.waiter for job in state.live.values() if not job.grant)
        codes = Counter(str(state.queue.reasons.of(waiter).code) for waiter in waiting)
        ms, _ = timed(release, state, submit(state, f"small-{what}", Demand(1)).job.id)
        print(f"A release, with these different jobs waiting, {dict(codes)}: {ms:.0f} ms")
        for job_id in state.live.keys() - set(running):
            control.apply(state, Release(job_id), 0)


main()
