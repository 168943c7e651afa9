"""Slurm's topology/tree, for nodes of equal weight. Written from a description of what it does.

A rack is a leaf switch, and each wider domain is the one switch above its children.
"""

from operator import ne

import numpy as np

from interlock_replay.baselines.hosts import Choice, tightest
from interlock_topology.arrays import Ints
from interlock_topology.topology import RACK


def choose(choice: Choice) -> Ints:
    return Tree(choice).allocate()


class Tree:
    """The leaves under the top switch that have open hosts. Lists by height start at the leaf."""

    def __init__(self, choice: Choice) -> None:
        topology, levels = choice.topology, range(RACK, choice.widest_level + 1)
        free = [choice.open_by_domain(level) for level in levels]
        above = topology.domain_of[levels.start : levels.stop, topology.domain_start[RACK][:-1]]
        usable = (above[-1] == _top_switch(choice)) & (free[0] > 0)
        self._choice = choice
        self._free: list[list[int]] = [row.tolist() for row in free]
        self._path: dict[int, list[int]] = {path[0]: path for path in above.T[usable].tolist()}
        self._distance = dict.fromkeys(self._path, 0)
        """In all, from the leaves that the job has."""

    def allocate(self) -> Ints:
        """Leaf by leaf, each near those before it. Ranks follow the nodes' order, not that one."""
        choice, wanted, taken = self._choice, self._choice.count, []
        while True:
            leaf = self._best_leaf(wanted)
            taken.append(choice.fullest(choice.open_in(RACK, leaf), wanted))
            if not (wanted := wanted - len(taken[-1])):
                return np.sort(np.concatenate(taken))
            self.count_as_taken(leaf)
            del self._distance[leaf]
            for other in self._distance:
                self._distance[other] += sum(map(ne, self._path[leaf], self._path[other]))

    def count_as_taken(self, leaf: int) -> None:
        hosts = self._free[0][leaf]
        for free, switch in zip(self._free, self._path[leaf], strict=True):
            free[switch] -= hosts

    def nearer_leaf_wins(self, lead: int, fits: bool) -> bool:
        return fits

    def _best_leaf(self, wanted: int) -> int:
        """One pass in the file's order. The contest is not a total order, so no sort would do."""
        leaves = iter(self._distance.items())
        champion, least = next(leaves)
        for challenger, distance in leaves:
            if distance <= least:
                lead, fits = self._contest(challenger, champion, wanted)
                if self.nearer_leaf_wins(lead, fits) if distance < least else lead > 0:
                    champion, least = challenger, distance
        return champion

    def _contest(self, challenger: int, champion: int, wanted: int) -> tuple[int, bool]:
        """The challenger's lead, and whether its side held the job where that was settled."""
        ours = theirs = 0
        paths = zip(self._free, self._path[challenger], self._path[champion], strict=True)
        for free, our_switch, their_switch in paths:
            if our_switch == their_switch:
                break
            ours, theirs = free[our_switch], free[their_switch]
            if ours >= wanted and theirs >= wanted:
                return theirs - ours, True
            if ours >= wanted or theirs >= wanted:
                break
        return ours - theirs, ours >= wanted


def _top_switch(choice: Choice) -> int:
    free = choice.open_by_domain(choice.widest_level)
    if choice.widest_level == choice.topology.top:
        return int(np.flatnonzero(free >= choice.count)[-1])
    # Slurm has no such bound, so it gets the kindest reading of one.
    return tightest(free, choice.count) or 0
