"""What the baselines have in common: the hosts to choose from, and the offer on the chosen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interlock_admission.demand import Demand
from interlock_admission.gpus import offer_on
from interlock_admission.placement import Placer
from interlock_admission.pools import Pool
from interlock_admission.room import Offer, Room
from interlock_topology.arrays import Bools, Ints
from interlock_topology.topology import Topology


@dataclass(frozen=True, eq=False)
class Choice:
    """All that a baseline may know. Some domain of `widest_level` has `count` open hosts."""

    topology: Topology
    is_open: Bools
    free_gpus: Ints
    count: int
    widest_level: int

    def open_by_domain(self, level: int) -> Ints:
        starts = self.topology.domain_start[level][:-1]
        return np.add.reduceat(self.is_open, starts, dtype=np.int64)

    def open_in(self, level: int, domain: int) -> Ints:
        hosts = self.topology.domain_hosts(level, domain)
        return np.flatnonzero(self.is_open[hosts.start : hosts.stop]) + hosts.start

    def fullest(self, hosts: Ints, count: int) -> Ints:
        """That many of the hosts, in their order. For a job that fills them, the first."""
        return hosts[np.sort(np.argsort(self.free_gpus[hosts], kind="stable")[:count])]


def tightest(free: Ints, count: int) -> int | None:
    """The first of the domains that hold `count` with the least to spare."""
    holding = np.flatnonzero(free >= count)
    return int(holding[free[holding].argmin()]) if len(holding) else None


def placer(choose: Callable[[Choice], Ints]) -> Placer:
    """`choose` gives hosts in rank order."""

    def place(demand: Demand, pool: Pool, room: Room) -> Offer | None:
        is_open, most = room.open_hosts(pool)
        if most < pool.count:
            return None
        free = room.free_gpus
        if pool.count == 1:
            is_open = is_open & (free == free[is_open].min())
        hosts = choose(Choice(room.topology, is_open, free, pool.count, pool.widest_level))
        return offer_on(demand, hosts, [pool.kind.gpus_each] * pool.count, room)

    return place
