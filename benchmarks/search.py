"""How far placement is from the best, on fabrics small enough to try every placement.

First each job asks for the highest rate that an exhaustive search found. Then jobs with the default
guarantee come to fabrics that are partly taken and partly booked, and the baselines try them too.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import click
import numpy as np

from interlock_admission.demand import Demand, Dimension
from interlock_admission.placement import place
from interlock_admission.room import Room
from interlock_control.commands import Refusal
from interlock_replay.baselines import BASELINES
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import RACK, Topology
from support.cluster import Cluster
from support.exact import every_placement, outcomes
from support.fabrics import racks
from support.rooms import offer_from, room_with

CASES = 400
SHAPES = (4, 4), (6, 4), (4, 2, 2), (4, 2, 3), (4, 3, 2), (6, 2, 2)
KINDS = "ring", "all-to-all", "three-dimensional"
PLACERS = {"interlock": place, **BASELINES}


def highest_rate(cluster, sizes, count, traffic):
    """The solver finds the hosts, and the product says what they allow."""
    grid = tuple(Dimension(**one) for one in traffic.get("parallelism", ()))
    demand = Demand(8 * count, profile=traffic.get("profile", "collective"), parallelism=grid)
    topology, placements = cluster.state.planner.topology, every_placement(sizes, count, True)
    alone = outcomes(demand, room_with(topology, topology.gpus), placements).alone_gbps
    dealt = placements[alone.argmax()].tolist()
    hosts = [f"{'abcd'[rack]}{dealt[:n].count(rack) + 1}" for n, rack in enumerate(dealt)]
    fields = {"hosts": hosts, "max_slowdown": 0, "dry_run": True, **traffic}
    gbps = cluster.admit("job", 8 * count, **fields).gbps
    assert np.isclose(gbps, alone.max()), "the solver and the ledger disagree"
    return gbps


def at_the_highest_rate():
    rng = random.Random(0)
    tried, missed = Counter(), Counter()
    for _ in range(CASES):
        count = rng.choice([4, 6])
        while sum(sizes := [rng.randint(1, 4) for _ in range(rng.randint(2, 4))]) < count:
            pass
        cluster = Cluster(racks(*sizes, uplink=[rng.choice([100, 200, 200, 400]) for _ in sizes]))
        kind = rng.choice(["collective", "all_to_all", "point_to_point", *["parallelism"] * 3])
        traffic = {"profile": kind}
        if kind == "parallelism":
            inner = rng.choice([2, count // 2])
            grid = zip(
                ["tp", *rng.sample(["dp", "pp", "ep"], 2)], (8, inner, count // inner), strict=True
            )
            traffic = {kind: [{"name": name, "size": size} for name, size in grid]}
        gbps = highest_rate(cluster, sizes, count, traffic)
        tried[kind] += 1
        try:
            cluster.admit("job", 8 * count, gbps=gbps, **traffic)
        except Refusal:
            missed[kind] += 1
    for kind, cases in sorted(tried.items()):
        print(f"{kind}: missed {missed[kind]} of {cases}")


@dataclass(frozen=True)
class Case:
    kind: str
    clos: Clos
    room: Room
    demand: Demand

    @property
    def free_by_rack(self):
        return np.add.reduceat(self.room.free_gpus > 0, self.room.topology.domain_start[RACK][:-1])


@dataclass(frozen=True)
class Gap:
    """Between a placer's choice and the best of those that fit, by each measure apart."""

    case: Case
    racks: list[int]
    missed: bool
    rate: float
    load: float
    fastest: list[int]
    lightest: list[int]


@cache
def topology_of(clos):
    return Topology(generate(clos))


def random_case(rng, kind):
    shape = rng.choice(SHAPES)
    ratios = rng.choice([2, 4, 8]), rng.choice([1, 2, 4])
    clos = Clos(shape, ratios[: len(shape) - 1], nics_per_host=1, nic_gbps=800)
    topology, taken = topology_of(clos), rng.uniform(0.2, 0.6)
    free = np.array([8 * (rng.random() > taken) for _ in topology.hosts])
    booked = np.zeros(len(topology.cuts))
    for level, rails in topology.rails.items():
        has_jobs = np.minimum.reduceat(free, topology.domain_start[level][:-1]) == 0
        shares = [rng.choice([0, 0, 0, 0.25, 0.5, 0.9]) * busy for busy in has_jobs]
        booked[rails.cuts] = topology.nominal_gbps[rails.cuts] * shares
    if kind == "three-dimensional":
        sizes = 8, *rng.choice([(2, 2), (2, 3), (3, 2), (2, 4), (4, 2)])
        grid = tuple(map(Dimension, ["tp", *rng.sample(["dp", "pp", "ep"], 2)], sizes))
        demand = Demand(int(np.prod(sizes)), parallelism=grid)
    else:
        profile = "collective" if kind == "ring" else "all_to_all"
        demand = Demand(8 * rng.randint(3, 12), profile=profile)
    return Case(kind, clos, room_with(topology, free, booked), demand)


def gaps(case):
    """By placer. Nothing if no placement fits."""
    demand, room = case.demand, case.room
    placements = every_placement(case.free_by_rack, demand.gpus // 8, bool(demand.parallelism))
    every = outcomes(demand, room, placements)
    if not every.fits.any():
        return
    rate, load = every.alone_gbps[every.fits], every.uplink_load[every.fits]
    fastest, lightest = np.lexsort((load, -rate))[0], np.lexsort((-rate, load))[0]
    best = placements[every.fits][[fastest, lightest]].tolist()
    for name, placer in PLACERS.items():
        offer = offer_from(placer, demand if placer is place else replace(demand, gbps=1e-6), room)
        chosen = room.topology.domain_of[RACK, offer.hosts]
        fits, own_rate, own_load = (one[0] for one in outcomes(demand, room, chosen[None]))
        checked = room.offer(demand, offer.hosts, offer.gpu_indices)
        assert checked.in_full == fits, "the solver and the ledger disagree"
        assert np.isclose(checked.alone_gbps, own_rate), "the solver and the ledger disagree"
        slower = round(1 - own_rate / rate[fastest], 6)
        excess = round(1 - load[lightest] / own_load, 6) if own_load else 0
        assert not fits or min(slower, excess) >= 0, "the solver left a placement out"
        yield name, Gap(case, chosen.tolist(), not fits, slower, excess, *best)


def describe(gap, better):
    def letters(racks):
        return "".join(chr(ord("a") + rack) for rack in racks)

    case = gap.case
    topology, demand = case.room.topology, case.demand
    job = ",".join(f"{one.name}={one.size}" for one in demand.parallelism) or f"{demand.gpus} GPUs"
    print(f"    {job} on {case.clos.shape}, with free hosts by rack {case.free_by_rack.tolist()}")
    for level, rails in topology.rails.items():
        nominal, booked = topology.nominal_gbps[rails.cuts], case.room.booked_gbps[rails.cuts]
        listed = ", ".join(f"{gbps:g}" for gbps in booked)
        print(f"    {topology.levels[level - RACK]} uplinks of {nominal[0]:g}, booked {listed}")
    for who, chosen in (("chosen", gap.racks), ("best", better)):
        fits, rate, load = (one[0] for one in outcomes(demand, case.room, np.array([chosen])))
        verdict = "" if fits else ", does not fit"
        print(f"    {who:6} {letters(chosen)}: {rate:.3g} Gbit/s alone, load {load:.3g}{verdict}")


def against_the_optimum(cases, examples):
    rng, found = random.Random(0), defaultdict(list)
    for kind in KINDS:
        while len(found[kind, "interlock"]) < cases:
            case = random_case(rng, kind)
            if case.free_by_rack.max() < case.demand.gpus // 8:  # one rack would be no contest
                for name, gap in gaps(case):
                    found[kind, name].append(gap)

    print(f"\n{cases} cases of each kind that no rack holds, and in which some placement fits.")
    print(
        "Where the placer's own fits: the rate alone that it loses, and its needless uplink load."
    )
    print(f"{'':33}  missed   rate: cases   mean  worst   load: cases   mean  worst")
    for kind, name in product(KINDS, PLACERS):
        fitting = [gap for gap in found[kind, name] if not gap.missed]
        line = f"{kind:18} {name:14} {1 - len(fitting) / cases:7.1%}"
        for lost in np.transpose([(gap.rate, gap.load) for gap in fitting]):
            line += f"{np.mean(lost > 0):14.1%} {lost.mean():6.1%} {lost.max():6.1%}"
        print(line)

    for kind in KINDS if examples else ():
        by_flaw = defaultdict(list)
        for gap in found[kind, "interlock"]:
            if gap.missed or gap.rate or gap.load:
                by_flaw["missed" if gap.missed else "slower" if gap.rate else "heavier"].append(gap)
        for flaw, own in sorted(by_flaw.items()):
            print(f"\n{kind}, {flaw} in {len(own)}. The smallest, with a rack for each host:")
            own.sort(key=lambda gap: (len(gap.racks), len(gap.case.clos.shape), -gap.rate))
            for gap in own[:examples]:
                describe(gap, gap.lightest if flaw == "heavier" else gap.fastest)


@click.command(help=__doc__)
@click.option("--cases", default=500, type=click.IntRange(20), help="Of each kind, for the second.")
@click.option("--examples", default=0, help="Show this many of each flaw in Interlock's choices.")
def main(cases, examples):
    at_the_highest_rate()
    against_the_optimum(cases, examples)


main()
