"""Where a job should go, by the kind of job that it is."""

from collections.abc import Callable

import numpy as np

from interlock_admission.demand import Demand
from interlock_admission.gpus import gpu_choices, offer_on
from interlock_admission.pools import Kind, Pinned, Pool
from interlock_admission.room import Offer, Room
from interlock_admission.search import Search
from interlock_topology.arrays import Bools
from interlock_topology.topology import RACK

Placer = Callable[[Demand, Pool, Room], Offer | None]
"""`place`, or a baseline that a replay puts in its stead."""


def place(demand: Demand, pool: Pool, room: Room) -> Offer | None:
    """The best offer, which may be too slow to start. None if no hosts are free for one."""
    hosts, most = room.open_hosts(pool)
    if most < pool.count:
        return None
    if pool.count == 1:
        return _place_on_one_host(demand, hosts, room)
    return Search(demand, pool, room, hosts).run()


def place_pinned(demand: Demand, pinned: Pinned, room: Room) -> Offer | None:
    hosts, counts = pinned.hosts, pinned.gpus_on_host
    if (room.free_gpus[hosts] < counts).any():
        return None
    given = offer_on(demand, hosts, counts, room)
    if not demand.reorder:
        return given
    if len(set(counts)) == 1:
        listed = np.zeros(len(room.free_gpus), dtype=bool)
        listed[hosts] = True
        other = place(demand, Pool(Kind(listed, counts[0]), len(hosts), room.topology.top), room)
    else:
        order = np.argsort(hosts)
        other = offer_on(demand, hosts[order], [counts[index] for index in order], room)
    return min(given, other or given, key=room.rank)


def _place_on_one_host(demand: Demand, hosts: Bools, room: Room) -> Offer:
    """The fullest host, in a started rack, so that whole hosts and whole racks stay free."""
    topology, free = room.topology, room.free_gpus
    chosen = np.flatnonzero(hosts)
    chosen = chosen[free[chosen] == free[chosen].min()]
    for level in range(RACK, topology.top):
        if len(chosen) == 1:
            break
        starts, domain = topology.domain_start[level][:-1], topology.domain_of[level, chosen]
        left = np.add.reduceat(free, starts)
        left += (left == topology.gpus_in[level]) * left.max()  # untouched last
        chosen = chosen[left[domain] == left[domain].min()]
    host = int(chosen[0])
    indices = gpu_choices(int(topology.gpus[host]), room.taken[host], demand.gpus)[0]
    return room.offer(demand, chosen[:1], (indices,))
