"""Time to decide one admission in the pure core, on a large fabric that is 85% full.

The baseline picks hosts by free GPUs alone: a best fit over racks, with no look at any link.
Then come the slowest cases, and what a fabric ten times as large costs.
"""

import gc
import random
import time
import tracemalloc
from collections import defaultdict

import click
import numpy as np

import interlock_control as control
from interlock_admission.demand import Demand, Dimension
from interlock_admission.queue import QueueRules
from interlock_admission.tenants import Tenant
from interlock_control.commands import Release, ReplaceFabric, Submit
from interlock_control.records import Records, Request, StoredFabric
from interlock_control.state import State
from interlock_topology.formats import native, parse_fabric
from interlock_topology.generate import PRESETS, Clos, generate
from interlock_topology.topology import RACK, Topology

FULL = 0.85
TENFOLD = [Clos(shape=(32, 5, 5, regions), oversubscription=(1, 7, 2.8)) for regions in (2, 20)]


def three_dimensional(hosts):
    stages = 2 if hosts < 64 else 8
    sizes = {"tp": 8, "dp": hosts // stages, "pp": stages}
    return Demand(8 * hosts, parallelism=tuple(Dimension(*pair) for pair in sizes.items()))


def empty(topology):
    return State(Records(StoredFabric(topology), tenants={"t": Tenant("t", 0)}), QueueRules(), 0)


def submit(state, job_id, demand):
    return control.apply(state, Submit(Request(job_id, "t", demand, queue=False)), 0).decision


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


def admissions(state, rng, sizes):
    """Yields each job's hosts, its outcome, its time and the baseline's."""
    topology, free_gpus = state.planner.topology, state.planner.ledger.free_gpus
    fill(state, rng)
    for sample in range(40):
        for hosts in sizes:
            job_id = f"job{sample}-{hosts}"
            ms, decision = timed(submit, state, job_id, three_dimensional(hosts))
            release(state, job_id)
            outcome = decision.reason.code if decision.reason else "admitted"
            yield hosts, outcome, ms, timed(count_only, topology, free_gpus, hosts)[0]
        # So that no two samples see the same fabric, one job makes way for its like.
        ended = state.live[rng.choice(list(state.live))]
        release(state, ended.id)
        submit(state, f"churn{sample}", ended.request.demand)


def by_outcome(topology, seeds, sizes):
    times = defaultdict(list)
    for seed in range(seeds):
        for hosts, outcome, *ms in admissions(empty(topology), random.Random(seed), sizes):
            times[hosts, outcome].append(ms)
    return {key: np.transpose(times[key]) for key in sorted(times)}


def usual_cases(topology, seeds):
    print("hosts  outcome    samples  p50 ms  p99 ms  baseline p50 ms")
    for (hosts, outcome), (own, baseline) in by_outcome(topology, seeds, (8, 64, 512)).items():
        (p50, p99), plain = np.percentile(own, [50, 99]), np.median(baseline)
        print(f"{hosts:5}  {outcome:9}  {len(own):7}  {p50:6.2f}  {p99:6.2f}  {plain:15.2f}")


def slowest_cases(topology):
    """Each of these holds other commands up for as long as it takes."""
    state, hosts = empty(topology), len(topology.hosts)
    fill(state, random.Random(0))
    sizes = {"tp": 8, "ep": hosts // 8, "dp": 4, "pp": 2}
    grid = tuple(Dimension(*pair) for pair in sizes.items())
    ms, _ = timed(submit, state, "never", Demand(8 * hosts, parallelism=grid, gbps=399))
    print(f"\nRefusing a job of four dimensions on every host: {ms:.0f} ms")
    ms, _ = timed(control.apply, state, ReplaceFabric(state.records.fabric), 0)
    print(f"Booking {len(state.live)} running jobs on a new fabric: {ms:.0f} ms")


def build(text):
    return empty(Topology(parse_fabric(text).fabric))


def costs(clos, seeds):
    """To build is to go from the fabric's file to a state that can admit."""
    text = native.write_json(generate(clos))
    build_ms = min(timed(build, text)[0] for _ in range(3))
    tracemalloc.start()
    topology = (state := build(text)).planner.topology
    gc.collect()
    held, peak = np.divide(tracemalloc.get_traced_memory(), 2**20)
    tracemalloc.stop()
    times = by_outcome(topology, seeds, (8, 64))
    return {
        "GPUs": state.planner.ledger.free_gpus.sum(),
        "Building, ms": build_ms,
        "Memory held, MB": held,
        "Memory at the peak, MB": peak,
    } | {f"Admitting {n} hosts, p50 ms": np.median(times[n, "admitted"][0]) for n in (8, 64)}


def tenfold(seeds):
    small, large = (costs(clos, seeds) for clos in TENFOLD)
    print(f"\n{'':26}  {'small':>10}  {'large':>10}  times")
    for what in small:
        ratio = large[what] / small[what]
        print(f"{what:26}  {small[what]:10,.2f}  {large[what]:10,.2f}  {ratio:5.1f}")


@click.command(help=__doc__)
@click.option("--preset", default="campus-131k", type=click.Choice(list(PRESETS)))
@click.option("--seeds", default=5)
def main(preset, seeds):
    topology = Topology(generate(PRESETS[preset]))
    gc.freeze()  # as the server does, once it has its fabric
    usual_cases(topology, seeds)
    slowest_cases(topology)
    tenfold(seeds)


main()
