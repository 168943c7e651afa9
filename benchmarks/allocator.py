"""One pass of the allocator, and one whole tick, at 131,072 GPUs and 2,000 jobs.

The jobs are scattered at random, as a scheduler that sees no links would leave them, so they share
far more cuts than Interlock's own placements do. The baseline fills one bottleneck a round.
"""

import random
import time

import click
import numpy as np

import interlock_control as control
from interlock_admission.demand import Demand
from interlock_admission.queue import QueueRules
from interlock_admission.tenants import Tenant
from interlock_brownout.allocator import allocate
from interlock_control.commands import Submit
from interlock_control.loop.governor import Governor
from interlock_control.records import Records, Request, StoredFabric
from interlock_control.state import State
from interlock_topology.generate import PRESETS, generate
from interlock_topology.topology import Topology

JOBS, HOSTS_EACH, ZONE_HOSTS = 2000, 8, 512
ACROSS_ZONES = 0.125


def scattered_state(rng):
    topology = Topology(generate(PRESETS["campus-131k"]))
    tenants = {f"t{n}": Tenant(f"t{n}", priority=n) for n in range(8)}
    state = State(Records(StoredFabric(topology), tenants=tenants), QueueRules(), 0)
    names, local, far = [host.name for host in topology.hosts], [], []
    for first in range(0, len(names), ZONE_HOSTS):
        zone = rng.sample(names[first : first + ZONE_HOSTS], ZONE_HOSTS)
        split = int(ZONE_HOSTS * ACROSS_ZONES)
        far += zone[:split]
        local += zone[split:]
    order = rng.sample(far, len(far)) + local
    for number in range(JOBS):
        demand = Demand(
            8 * HOSTS_EACH,
            hosts=tuple(order[number * HOSTS_EACH : (number + 1) * HOSTS_EACH]),
            profile=rng.choice(["collective", "all_to_all", "point_to_point"]),
            gbps=rng.uniform(20, 200),
        )
        request = Request(f"job{number}", rng.choice(list(tenants)), demand, adopt=True)
        assert control.apply(state, Submit(request), 0).decision
    return state


def one_bottleneck_a_round(contest, supply):
    """Weighted max-min alone, with no priorities or idle jobs."""
    loads, weight, cuts = contest.shared, contest.guarantee_gbps, len(supply.shared_gbps)
    cap = np.minimum(contest.top_gbps, supply.own_gbps) / weight
    level, rising = np.zeros(len(contest)), np.ones(len(contest), dtype=bool)
    while rising.any():
        demand = loads.on_cuts(weight * rising, cuts)
        left = supply.shared_gbps - loads.on_cuts(weight * level, cuts)
        offered = np.divide(left, demand, out=np.full(cuts, np.inf), where=demand > 0)
        done = rising & (cap <= offered.min())
        if not done.any():
            done[loads.job[loads.cut == offered.argmin()]] = True
        level[done & rising] = np.minimum(cap, offered.min())[done & rising]
        rising &= ~done


def milliseconds(work, samples=200):
    times = []
    for _ in range(samples):
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    return "{:.1f} ms (p99 {:.1f})".format(*np.percentile(times, [50, 99]))


def measure(name, state, rng, down_share, idle_share):
    records, claims = state.records, state.planner.ledger.claims
    topology = records.fabric.topology
    uplinks = [
        topology.fabric.links.ids[link] for link in np.flatnonzero(topology.nics.of_link < 0)
    ]
    records.link_gbps = dict.fromkeys(rng.sample(uplinks, int(down_share * len(uplinks))), 0.0)
    governor = Governor(records, claims, 0)
    contest, cut_gbps = governor.sharing.entrants.contest, governor.links.capacity.cut_gbps
    busy = np.array([rng.random() >= idle_share for _ in range(JOBS)])
    for job, is_busy in zip(governor.running.by_id.values(), busy.tolist(), strict=True):
        governor.activity.report(job.id, job.hosts[0], is_busy, running=True)
    all_but_one = {job: claim for job, claim in claims.items() if job != "job0"}
    governor.activity.forget("job0")
    turns = [claims, all_but_one]

    def tick_after_an_admission_or_release():
        turns.reverse()
        governor.tick(records, turns[0], 0)

    short = governor.sharing.short.sum()
    baseline = milliseconds(lambda: one_bottleneck_a_round(contest, contest.supply(cut_gbps)), 3)
    print(
        f"{name}: {short} jobs in a brownout\n"
        f"  pass {milliseconds(lambda: allocate(contest, contest.supply(cut_gbps), busy))}; "
        f"tick with a new job {milliseconds(tick_after_an_admission_or_release)}; "
        f"baseline {baseline}"
    )


@click.command(help=__doc__)
def main():
    rng = random.Random(1)
    state = scattered_state(rng)
    measure("Healthy, all busy", state, rng, 0, 0)
    measure("A tenth of the uplinks down, a fifth of the jobs idle", state, rng, 0.1, 0.2)
    measure("Half the uplinks down, a fifth of the jobs idle", state, rng, 0.5, 0.2)


main()
