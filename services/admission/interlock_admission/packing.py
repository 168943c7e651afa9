"""Choosing hosts in as few domains as will do, when each domain may take only certain numbers.

A set of numbers is an int with a bit for each. What a domain can take is the sums of what its
children can, less what its own cut forbids, so a choice is found whenever one exists.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

import numpy as np

from interlock_admission.room import Room
from interlock_topology.arrays import Bools, Ints
from interlock_topology.topology import NVLINK, RACK

ANY = -1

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
        self._before = np.concatenate(([0], np.cumsum(hosts)))
        self._counts: dict[int, Ints] = {}

    def counts(self, level: int) -> Ints:
        if level not in self._counts:
            self._counts[level] = np.diff(self._before[self.topology.domain_start[level]])
        return self._counts[level]

    def holding(self, level: int, count: int) -> list[int]:
        """Domains with room for `count` hosts: started ones first, and the tightest first."""
        topology = self.topology
        domains = np.flatnonzero(self.counts(level) >= count)
        if len(domains) > 1:
            starts = topology.domain_start[level][:-1]
            untouched = np.logical_and.reduceat(self._idle_hosts, starts)[domains]
            above = min(level + 1, topology.top)
            parent = self.counts(above)[topology.domain_of[above, starts[domains]]]
            domains = domains[np.lexsort((parent, self.counts(level)[domains], untouched))]
        return list(domains.tolist())

    def take(self, level: int, domain: int, count: int) -> Ints:
        """Hosts that are already partly used go first."""
        run = self.topology.domain_hosts(level, domain)
        hosts = np.flatnonzero(self.hosts[run.start : run.stop]) + run.start
        return np.sort(hosts[np.argsort(self.room.free_gpus[hosts], kind="stable")[:count]])

    @cached_property
    def _idle_hosts(self) -> Bools:
        return np.equal(self.room.free_gpus, self.topology.gpus)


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
        shares = self._share_out(level - 1, self._children(level, domain), count)
        if shares is None:
            return None
        children = list(shares)
        if self._arrange:
            children = self._arrange(level - 1, children)
        return [run for c in children for run in self._take(level - 1, c, shares[c]) or ()]

    def _children(self, level: int, domain: int) -> dict[int, int]:
        """Each child with open hosts and their number, the emptiest first."""
        children = self._vacancy.topology.children(level, domain)
        counts = self._vacancy.counts(level - 1)[children.start : children.stop].tolist()
        open_children = (pair for pair in zip(children, counts, strict=True) if pair[1])
        return dict(sorted(open_children, key=lambda pair: -pair[1]))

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
        most = min(int(self._vacancy.counts(level)[domain]), self._count)
        possible = _up_to(most)
        if self._allowed:
            possible &= self._allowed(level, domain, most) | 1
            if possible > 1 and level > self._vacancy.lowest_level:
                sums = 1
                for child in self._children(level, domain):
                    sums = _sums(sums, self._possible(level - 1, child), most)
                    if sums & possible == possible:
                        break
                possible &= sums
        self._possible_in[level, domain] = possible
        return possible


def pack_blocks(vacancy: Vacancy, level: int, domain: int, size: int, blocks: int) -> Ints | None:
    """Several runs of `size` hosts, no two of which share a rack."""
    rack_of, runs = vacancy.topology.domain_of[RACK], []
    for _ in range(blocks):
        if (run := Packer(vacancy, size, None).pack(level, domain)) is None:
            return None
        runs.append(run)
        vacancy = Vacancy(vacancy.room, vacancy.hosts & ~np.isin(rack_of, rack_of[run]))
    return np.concatenate(runs)


def multiples(step: int, most: int) -> int:
    return ((1 << step * (most // step + 1)) - 1) // ((1 << step) - 1)


def as_set(members: Bools) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def _up_to(most: int) -> int:
    return (2 << most) - 1


def _sums(a: int, b: int, most: int) -> int:
    """Every sum of a number in `a` and one in `b`, up to `most`. Quick for runs in `b`."""
    sums = 0
    while b:
        first = (b & -b).bit_length() - 1
        b >>= first
        length = (~b & (b + 1)).bit_length() - 1
        a <<= first
        run, covered = a, 1
        while covered < length:
            step = min(covered, length - covered)
            run |= run << step
            covered += step
        sums |= run
        a <<= length
        b >>= length
    return sums & _up_to(most)
