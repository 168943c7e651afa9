"""Every placement of a small job, with loads worked out apart from Interlock's own.

For fabrics with one rail and idle, equal NICs, where the free hosts of a rack are interchangeable.
A placement is then a rack for each of the job's hosts, in rank order.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from interlock_admission.demand import Pattern
from interlock_admission.guarantee import default_guarantee
from interlock_topology.topology import RACK

_TOLERANCE = 1e-9


class Outcomes(NamedTuple):
    """An entry for each placement."""

    fits: np.ndarray
    """Whether the uplinks have its default guarantee left."""
    alone_gbps: np.ndarray
    uplink_load: np.ndarray
    """Over all uplinks, for each Gbit/s of the job's rate."""


def every_placement(free_by_rack, count, any_order):
    """As [placement, host]. A lone ring or all-to-all loses nothing in network order."""
    placements, left = np.empty((1, 0), dtype=np.int8), np.array([free_by_rack], dtype=np.int8)
    for _ in range(count):
        possible = left > 0
        if not any_order and placements.size:
            possible &= np.arange(len(free_by_rack)) >= placements[:, -1:]
        parent, rack = np.nonzero(possible)
        placements = np.column_stack((placements[parent], rack.astype(np.int8)))
        left = left[parent]
        left[np.arange(len(left)), rack] -= 1
    return placements


def outcomes(demand, room, placements):
    topology, count = room.topology, placements.shape[1]
    load_of, line = _load_by_subset(demand.grid, count), float(topology.line_gbps[0])
    alone, fitting = np.full(len(placements), line), np.full(len(placements), np.inf)
    total = np.zeros(len(placements))
    bits = 2 ** np.arange(count, dtype=np.int16)
    in_rack = np.array([(placements == rack) @ bits for rack in range(topology.domain_count(RACK))])
    for level, rails in topology.rails.items():
        domain_of_rack = topology.domain_of[level, topology.domain_start[RACK][:-1]]
        for domain, cut in enumerate(range(rails.cuts.start, rails.cuts.stop)):
            load = load_of[in_rack[domain_of_rack == domain].sum(axis=0)]
            nominal = topology.nominal_gbps[cut]
            with np.errstate(divide="ignore"):
                alone = np.minimum(alone, nominal / load)
                left = nominal * (1 + _TOLERANCE) - room.booked_gbps[cut]
                fitting = np.minimum(fitting, left / load)
            total += load
    return Outcomes(fitting >= default_guarantee(demand, line, alone), alone, total)


@cache
def _load_by_subset(grid, count):
    """On a cut around each set of the job's hosts, given as bits. The busiest dimension sets it."""
    inside = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
    each = np.prod([axis.size for axis in grid]) // count
    loads = [np.zeros(len(inside))]
    for axis in grid:
        size, stride = (count, 1) if len(grid) == 1 else (axis.size, axis.stride // each)
        if not stride:
            continue  # it stays on a host
        sent = np.zeros((count, count))
        for host in range(count):
            place = host // stride % size
            for other in set(range(size)) - {place}:
                sent[host, host + (other - place) * stride] = (
                    each
                    * {
                        Pattern.RING: other == (place + 1) % size,
                        Pattern.CHAIN: (abs(other - place) == 1) / 2,
                        Pattern.ALL_TO_ALL: 1 / (size - 1),
                    }[axis.pattern]
                )
        loads += [((inside @ one_way) * (1 - inside)).sum(axis=1) for one_way in (sent, sent.T)]
    return np.max(loads, axis=0)
