"""Choosing hosts in as few domains as will do, when each domain may take only certain numbers.

A set of numbers is an int with a bit for each. What a domain can take is the sums of what its
children can, less what its own cut forbids, so a choice is found whenever one exists.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter

import numpy as np

from interlock_admission.room import Room
from interlock_topology.arrays import Bools, Ints
from interlock_topology.topology import NVLINK, RACK

ANY = -1
_COUNT = itemgetter(1)

Allowed = Callable[[int, int, int], int]
"""(level, domain, the most that it could take) -> the numbers of hosts that it may take."""
Arrange = Callable[[int, list[int]], list[int]]
"""(level, sibling domains) -> the same, in the order in which ranks pass through them."""


class Vacancy:
    """The hosts that are open to a job, counted by domain."""

    def __init__(self, room: Room, hosts: Bools) -> None:
        self.room = room
        self.topology = room.topology
        self.hosts = hosts
        self.lowest_level = NVLINK if self.topology.has_nvlink_domains else RACK
        self._counts: dict[int, Ints] = {}
        self._children: dict[tuple[int, int], dict[int, int]] = {}

    def counts(self, level: int) -> Ints:
        if level not in self._counts:
            starts = self.topology.domain_start[level][:-1]
            if level > RACK:
                first_racks = self.topology.domain_of[RACK][starts]
                self._counts[level] = np.add.reduceat(self.counts(RACK), first_racks)
            else:
                self._counts[level] = np.add.reduceat(self.hosts, starts, dtype=np.int64)
        return self._counts[level]

    def children(self, level: int, domain: int) -> dict[int, int]:
        """Each child with open hosts and their number, the emptiest first."""
        if (level, domain) not in self._children:
            children = self.topology.children(level, domain)
            counts = self.counts(level - 1)[children.start : children.stop].tolist()
            open_children = filter(_COUNT, zip(children, counts, strict=True))
            self._children[level, domain] = dict(sorted(open_children, key=_COUNT, reverse=True))
        return self._children[level, domain]

    def holding(self, level: int, count: int) -> list[int]:
        """Domains with room for `count` hosts: started ones first, and the tightest first."""
        topology, counts = self.topology, self.counts(level)
        domains = (counts >= count).nonzero()[0]
        if len(domains) > 1:
            starts = topology.domain_start[level][:-1]
            free_gpus = np.add.reduceat(self.room.free_gpus, starts)
            untouched = (free_gpus == topology.gpus_in[level])[domains]
            above = min(level + 1, topology.top)
            parent = self.counts(above)[topology.domain_of[above][starts[domains]]]
            domains = domains[np.lexsort((parent, counts[domains], untouched))]
        return list(domains.tolist())

    def take(self, level: int, domain: int, count: int) -> Ints:
        """Hosts that are already partly used go first."""
        run = self.topology.domain_hosts(level, domain)
        hosts = self.hosts[run.start : run.stop].nonzero()[0] + run.start
        if count >= len(hosts):
            return hosts
        return np.sort(hosts[self.room.free_gpus[hosts].argsort(kind="stable")[:count]])


class Packer:
    def __init__(
        self, vacancy: Vacancy, count: int, allowed: Allowed | None, arrange: Arrange | None = None
    ) -> None:
        self._vacancy = vacancy
        self._count = count
        self._allowed = allowed
        self._arrange = arrange
        self._possible_in: dict[tuple[int, int], int] = {}

    def pack(self, level: int, domain: int) -> Ints | None:
        """The hosts, with those of each domain together."""
        runs = self._take(level, domain, self._count)
        return None if runs is None else np.concatenate(runs)

    def _take(self, level: int, domain: int, count: int) -> list[Ints] | None:
        if level == self._vacancy.lowest_level:
            return [self._vacancy.take(level, domain, count)]
        shares = self._share_out(level - 1, self._vacancy.children(level, domain), count)
        if shares is None:
            return None
        children = list(shares)
        if self._arrange:
            children = self._arrange(level - 1, children)
        return [run for c in children for run in self._take(level - 1, c, shares[c]) or ()]

    def _share_out(self, level: int, free: dict[int, int], count: int) -> dict[int, int] | None:
        """The emptiest take all that they can, and the tightest that fits takes the rest."""
        needed, sums = [], 1
        for child in free:
            if (possible := self._possible(level, child)) > 1:
                needed.append(child)
                sums = _sums(sums, possible, count)
                if sums >> count:
                    break
        else:
            return None
        later = [1]
        for child in reversed(needed[1:]):
            later.append(_sums(later[-1], self._possible(level, child), count))

        shares: dict[int, int] = {}
        tightest_first = sorted(free, key=free.__getitem__)
        for child, sums_after in zip(needed, reversed(later), strict=True):
            for other in tightest_first[bisect_left(tightest_first, count, key=free.__getitem__) :]:
                if other not in shares and self._possible(level, other) >> count & 1:
                    return shares | {other: count}
            possible = self._possible(level, child)
            share = min(count, possible.bit_length() - 1)
            while not (possible >> share & 1 and sums_after >> (count - share) & 1):
                share -= 1
            if share:
                shares[child] = share
                count -= share
        raise AssertionError("the last child that is needed takes the rest")

    def _possible(self, level: int, domain: int) -> int:
        if (known := self._possible_in.get((level, domain))) is not None:
            return known
        most = min(self._vacancy.counts(level).item(domain), self._count)
        possible = _up_to(most)
        if self._allowed:
            possible &= self._allowed(level, domain, most) | 1
            if possible > 1 and level > self._vacancy.lowest_level:
                sums = 1
                for child in self._vacancy.children(level, domain):
                    sums = _sums(sums, self._possible(level - 1, child), most)
                    if sums & possible == possible:
                        break
                possible &= sums
        self._possible_in[level, domain] = possible
        return possible


def pack_blocks(vacancy: Vacancy, level: int, domain: int, size: int, blocks: int) -> Ints | None:
    """Several runs of `size` hosts, no two of which share a rack."""
    topology, runs = vacancy.topology, []
    for _ in range(blocks):
        if (run := Packer(vacancy, size, None).pack(level, domain)) is None:
            return None
        runs.append(run)
        unused = np.ones(topology.domain_count(RACK), dtype=bool)
        unused[topology.domain_of[RACK][run]] = False
        vacancy = Vacancy(vacancy.room, vacancy.hosts & unused[topology.domain_of[RACK]])
    return np.concatenate(runs)


@lru_cache(maxsize=1024)
def multiples(step: int, most: int) -> int:
    return ((1 << step * (most // step + 1)) - 1) // ((1 << step) - 1)


def as_set(members: Bools) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def _up_to(most: int) -> int:
    return (2 << most) - 1


def _sums(a: int, b: int, most: int) -> int:
    """Every sum of a number in `a` and one in `b`, up to `most`."""
    sums = 0
    for shifts, first in _progressions(b):
        run = a
        for shift in shifts:
            run |= run << shift
        sums |= run << first
    return sums & _up_to(most)


@lru_cache(maxsize=1024)
def _progressions(numbers: int) -> list[tuple[list[int], int]]:
    """The set as evenly spaced runs: the shifts that double a number up to each, and its first."""
    found = []
    while numbers:
        first = _least(numbers)
        rest = numbers >> first
        step = _least(rest - 1) if rest > 1 else 1
        end = _least(multiples(step, rest.bit_length() + step) & ~rest)
        shifts, covered = [], step
        while covered < end:
            shifts.append(min(covered, end - covered))
            covered += shifts[-1]
        found.append((shifts, first))
        numbers &= ~(multiples(step, end - 1) << first)
    return found


def _least(numbers: int) -> int:
    return (numbers & -numbers).bit_length() - 1
