"""Who sends to whom in one dimension of a job, worked out from its ranks.

The ends are *nodes*: hosts, or NVLink domains. Amounts are in GPUs' worth of line rate.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, permutations

import numpy as np

from interlock_admission.demand import Axis, Pattern
from interlock_topology.arrays import Floats, Ints, sum_by

Flows = tuple[Ints, Ints, Floats]  # sources, targets and amounts
Latency = Callable[[Ints, Ints], Floats]


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Rings and pipelines."""

    group: Ints
    source: Ints
    target: Ints
    amount: Floats
    peers: int
    laps: int

    @property
    def connection_count(self) -> int:
        return len(self.source)

    def connections(self) -> Flows:
        return self.source, self.target, self.amount

    def totals(self, nodes: int) -> tuple[Floats, Floats]:
        """What each node sends, and receives."""
        return sum_by(self.source, self.amount, nodes), sum_by(self.target, self.amount, nodes)

    def between(self, rack: Ints) -> Flows:
        return rack[self.source], rack[self.target], self.amount

    def latency_s(self, latency: Latency) -> float:
        """Of one collective: its last piece passes every hop in turn."""
        return self.laps * float(np.bincount(self.group, latency(self.source, self.target)).max())


@dataclass(frozen=True, eq=False)
class Everyone:
    """All-to-all groups, listed by member, since their pairs may be too many."""

    group: Ints  # ascending
    node: Ints
    to_each: Floats  # by group

    @property
    def peers(self) -> int:
        return int(np.bincount(self.group).max()) - 1

    @property
    def connection_count(self) -> int:
        return len(self.node) * self.peers

    def connections(self) -> Flows:
        members = np.split(np.arange(len(self.node)), np.flatnonzero(np.diff(self.group)) + 1)
        source, target = np.array([two for one in members for two in permutations(one, 2)]).T
        return self.node[source], self.node[target], self.to_each[self.group[source]]

    def totals(self, nodes: int) -> tuple[Floats, Floats]:
        sent = sum_by(self.node, (self.to_each * (np.bincount(self.group) - 1))[self.group], nodes)
        return sent, sent

    def between(self, rack: Ints) -> Flows:
        members = np.zeros((len(self.to_each), rack.max() + 1))
        np.add.at(members, (self.group, rack[self.node]), 1)
        amounts = (members.T * self.to_each) @ members
        source, target = np.nonzero(amounts)
        return source, target, amounts[source, target]

    def latency_s(self, latency: Latency) -> float:
        first = self.node[np.searchsorted(self.group, self.group)]
        return float(latency(self.node, first).max())


Exchange = Neighbours | Everyone


@lru_cache(maxsize=1024)
def exchange(axis: Axis, gpus: tuple[int, ...], nodes: tuple[int, ...]) -> Exchange | None:
    """From each host's GPUs and node, in rank order. None if no group leaves its node."""
    node_of_rank = [node for node, count in zip(nodes, gpus, strict=True) for _ in range(count)]
    groups: Counter[tuple[int, ...]] = Counter()
    block = axis.size * axis.stride
    for start in range(0, len(node_of_rank), block):
        for first in range(start, start + axis.stride):
            ranks_on = Counter(node_of_rank[first : start + block : axis.stride])
            if len(ranks_on) > 1:
                groups[tuple(ranks_on)] += max(ranks_on.values())
    if not groups:
        return None
    amounts = np.array(list(groups.values())) * float(axis.weight)
    if axis.pattern is Pattern.ALL_TO_ALL:
        sizes = np.array([len(members) for members in groups])
        group = np.repeat(np.arange(len(groups)), sizes)
        return Everyone(group, np.concatenate(list(groups)), amounts / (sizes - 1))
    is_ring = axis.pattern is Pattern.RING
    hops = [
        (number, *hop)
        for number, members in enumerate(groups)
        for hop in pairwise(members + (members[:1] if is_ring else members[-2::-1]))
    ]
    group, source, target = np.array(hops).T
    if is_ring:  # once round to reduce, and once to gather
        return Neighbours(group, source, target, amounts[group], peers=1, laps=2)
    return Neighbours(group, source, target, amounts[group] / 2, peers=2, laps=1)
