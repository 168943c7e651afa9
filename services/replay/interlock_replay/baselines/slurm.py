"""Slurm's topology/tree, for nodes of equal weight. Written from a description of what it does.

A rack is a leaf switch, and each wider domain is the one switch above its children.
"""

import numpy as np

from interlock_replay.baselines.hosts import Choice, tightest
from interlock_topology.arrays import Ints
from interlock_topology.topology import RACK


def choose(choice: Choice) -> Ints:
    """Leaf by leaf, each near those before it. Ranks follow the nodes' order, not that one."""
    tree, wanted, taken = _Tree(choice), choice.count, []
    while wanted:
        leaf = tree.best_leaf(wanted)
        taken.append(choice.fullest(choice.open_in(RACK, leaf), wanted))
        if wanted := wanted - len(taken[-1]):
            tree.use_up(leaf)
    return np.sort(np.concatenate(taken))


def _top_switch(choice: Choice) -> int:
    free = choice.open_by_domain(choice.widest_level)
    if choice.widest_level == choice.topology.top:
        return int(np.flatnonzero(free >= choice.count)[-1])
    # Slurm has no such bound, so it gets the kindest reading of one.
    return tightest(free, choice.count) or 0


class _Tree:
    """The leaves under the top switch that have open hosts. Lists by height start at the leaf."""

    def __init__(self, choice: Choice) -> None:
        topology, levels = choice.topology, range(RACK, choice.widest_level + 1)
        free = [choice.open_by_domain(level) for level in levels]
        above = topology.domain_of[levels.start : levels.stop, topology.domain_start[RACK][:-1]]
        usable = (above[-1] == _top_switch(choice)) & (free[0] > 0)
        self._free: list[list[int]] = [row.tolist() for row in free]
        self._path: dict[int, list[int]] = {path[0]: path for path in above.T[usable].tolist()}
        self._distance = dict.fromkeys(self._path, 0)
        """In all, from the leaves that the job has."""

    def best_leaf(self, wanted: int) -> int:
        """One pass in the file's order. The contest is not a total order, so no sort would do."""
        leaves = iter(self._distance.items())
        champion, least = next(leaves)
        for challenger, distance in leaves:
            if distance <= least:
                wins, fits = self._contest(challenger, champion, wanted)
                if fits if distance < least else wins:
                    champion, least = challenger, distance
        return champion

    def use_up(self, leaf: int) -> None:
        path, hosts = self._path[leaf], self._free[0][leaf]
        for free, switch in zip(self._free, path, strict=True):
            free[switch] -= hosts
        del self._distance[leaf]
        for other in self._distance:
            self._distance[other] += sum(map(int.__ne__, path, self._path[other]))

    def _contest(self, challenger: int, champion: int, wanted: int) -> tuple[bool, bool]:
        """Whether the challenger wins, and whether its side held the job where that was settled."""
        ours = theirs = 0
        paths = zip(self._free, self._path[challenger], self._path[champion], strict=True)
        for free, our_switch, their_switch in paths:
            if our_switch == their_switch:
                break
            ours, theirs = free[our_switch], free[their_switch]
            if ours >= wanted:
                return theirs < wanted or ours < theirs, True
            if theirs >= wanted:
                return False, False
        return ours > theirs, False
