"""The search for hosts and a rank order that the network can carry.

Estimates steer it, but every offer is worked out exactly, so a poor estimate can only miss a
placement and never overbook a cut.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from interlock_admission.demand import Demand, Pattern
from interlock_admission.gpus import best_gpus, gpu_assignments, gpu_choices
from interlock_admission.guarantee import default_guarantee
from interlock_admission.layouts import Layout, busiest_host, layouts
from interlock_admission.packing import ANY, Allowed, Packer, Vacancy, as_set, multiples
from interlock_admission.pools import Kind, Pinned, Pool
from interlock_admission.room import Offer, Room
from interlock_topology.arrays import Bools, Floats, Ints
from interlock_topology.topology import NVLINK, RACK

_DOMAINS_TRIED_PER_LEVEL = 4
_MARGINS = (1, 2, 4)  # on the estimate of a domain's load, for when it proves too low
_RATE_BISECTIONS = 5
_MOST_NVLINK_SPLITS = 6


def rank_offer(room: Room, offer: Offer) -> tuple[float, ...]:
    """Lower is better: one that can start, in full, and then close, fast and light."""
    share = min(1.0, offer.fitting_gbps / offer.wanted_gbps) if offer.wanted_gbps else 1.0
    on_uplinks = offer.load.per_gbps[offer.load.cuts >= len(room.topology.nics)].sum()
    return (
        offer.granted_gbps is None,
        -round(share, 6),
        room.topology.span(offer.hosts),
        len(offer.hosts),
        -round(offer.alone_gbps, 6),
        round(on_uplinks, 6),
    )


def place(demand: Demand, pool: Pool, room: Room) -> Offer | None:
    """The best offer, which may be too slow to start. None if no hosts are free for one."""
    hosts, most = room.open_hosts(pool)
    if most < pool.count:
        return None
    if pool.count == 1:
        return _place_on_one_host(demand, hosts, room)
    return _Search(demand, pool, room).run(hosts)


def place_pinned(demand: Demand, pinned: Pinned, room: Room) -> Offer | None:
    hosts, counts = pinned.hosts, pinned.gpus_on_host
    if (room.free_gpus[hosts] < counts).any():
        return None
    offers = [offer_on(demand, hosts, counts, room)]
    if demand.reorder and len(set(counts)) == 1:
        listed = np.zeros(len(room.free_gpus), dtype=bool)
        listed[hosts] = True
        found = place(demand, Pool(Kind(listed, counts[0]), len(hosts), room.topology.top), room)
        offers += [found] if found else []
    elif demand.reorder:
        order = np.argsort(hosts)
        offers.append(offer_on(demand, hosts[order], [counts[i] for i in order], room))
    return min(offers, key=lambda offer: rank_offer(room, offer))


def offer_on(demand: Demand, hosts: Ints, counts: Sequence[int], room: Room) -> Offer:
    """The best offer on these hosts in this order."""
    offers = []
    for gpu_indices in gpu_assignments(room, hosts, counts):
        offers.append(room.offer(demand, hosts, gpu_indices))
        if offers[-1].in_full:
            return offers[-1]
    return min(offers, key=lambda offer: rank_offer(room, offer))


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
        left += (left == np.add.reduceat(topology.gpus, starts)) * left.max()  # untouched last
        chosen = chosen[left[domain] == left[domain].min()]
    host = int(chosen[0])
    indices = gpu_choices(int(topology.gpus[host]), room.taken[host], demand.gpus)[0]
    return room.offer(demand, chosen[:1], (indices,))


@dataclass(frozen=True)
class _Shape:
    """One way to cut a job up between domains."""

    layout: Layout
    rack_multiple: int
    nvlink_sizes: int


class _Search:
    def __init__(self, demand: Demand, pool: Pool, room: Room) -> None:
        self._demand = demand
        self._pool = pool
        self._room = room
        self._topology = room.topology
        self._has_chain = any(axis.pattern is Pattern.CHAIN for axis in demand.grid)
        self._per_domain = cache(self._find_per_domain)
        self._tried: dict[bytes, Offer] = {}
        self._best: tuple[tuple[float, ...], Offer] | None = None

    def run(self, hosts: Bools) -> Offer | None:
        room = self._room
        everything = Vacancy(room, hosts)
        if self._topology.has_nvlink_domains:
            for domain in everything.holding(NVLINK, self._pool.count)[:1]:
                return self._consider(everything.take(NVLINK, domain, self._pool.count))
        nic_gbps = self._nic_room(hosts)
        if self._search(hosts & (nic_gbps >= self._host_needs), thorough=True):
            return self._result()
        # A weak NIC may still do, at the end of a chain or for a job that can start slower.
        for fallback in self._weaker_hosts(hosts, nic_gbps):
            if self._search(fallback, thorough=False):
                return self._result()
        if self._best is not None:
            self._find_highest_rate(hosts, nic_gbps)
        return self._result()

    def _result(self) -> Offer | None:
        return self._best[1] if self._best else None

    def _found(self) -> bool:
        return self._best is not None and self._best[1].in_full

    def _consider(self, hosts: Ints) -> Offer:
        if (offer := self._tried.get(hosts.tobytes())) is None:
            counts = [self._pool.kind.gpus_each] * len(hosts)
            offer = self._tried[hosts.tobytes()] = offer_on(self._demand, hosts, counts, self._room)
            rank = rank_offer(self._room, offer)
            if self._best is None or rank < self._best[0]:
                self._best = rank, offer
        return offer

    @cached_property
    def _host_needs(self) -> Floats | float:
        """Gbit/s through the NICs of the job's busiest host, on each host's own line rate."""
        demand, pool = self._demand, self._pool
        gbps = demand.gbps or self._topology.line_gbps * default_guarantee(demand, 1.0, 1.0)
        return gbps * min(
            busiest_host(demand.grid, pool.count, pool.kind.gpus_each), self._most_sent
        )

    @property
    def _most_sent(self) -> float:
        # A derived guarantee shrinks to what the NICs carry, however heavy the weights are.
        return math.inf if self._demand.gbps else self._pool.kind.gpus_each

    def _nic_room(self, hosts: Bools) -> Floats:
        """Gbit/s that the job could send from each host."""
        room, topology, each = self._room, self._topology, self._pool.kind.gpus_each
        gbps = topology.line_gbps * (each * (1 + 1e-9)) * room.host_health
        if (partial := hosts & (topology.gpus > each)).any():
            shared = np.zeros_like(hosts)
            shared[topology.nics.host[room.booked_gbps[: len(topology.nics)] > 0]] = True
            for host in np.flatnonzero(partial & (shared | (room.host_health < 1))).tolist():
                gbps[host] = best_gpus(room, host, each)[1]
        return gbps

    def _weaker_hosts(self, hosts: Bools, nic_gbps: Floats) -> Iterator[Bools]:
        """Ever larger sets, so that the strongest NICs that suffice are tried first."""
        seen = np.count_nonzero(hosts & (nic_gbps >= self._host_needs))
        strongest = np.partition(nic_gbps[hosts], -self._pool.count)[-self._pool.count]
        for least in (strongest, min(strongest, 1e-6), -math.inf):
            wider = hosts & (nic_gbps >= least)
            if (count := np.count_nonzero(wider)) > seen:
                seen = count
                yield wider

    def _search(self, hosts: Bools, *, thorough: bool) -> bool:
        """From the narrowest level up. Only the widest needs to try every domain."""
        vacancy, widest = Vacancy(self._room, hosts), self._pool.widest_level
        for level in range(RACK, widest + 1):
            domains = vacancy.holding(level, self._pool.count)
            if not (thorough and level == widest):
                domains = domains[:_DOMAINS_TRIED_PER_LEVEL]
            for tried, domain in enumerate(domains):
                for shapes in self._shapes(vacancy, level, domain):
                    if tried < _DOMAINS_TRIED_PER_LEVEL:
                        for shape in shapes:
                            self._pack(vacancy, level, domain, shape)
                    for shape in shapes:
                        if self._found():
                            return True
                        self._pack_within_headroom(vacancy, level, domain, shape, 1.0)
                    if self._found():
                        return True
        return False

    def _find_highest_rate(self, hosts: Bools, nic_gbps: Floats) -> None:
        """Nothing fits in full. Finds the offer that comes closest, to start on or to report."""
        assert self._best is not None
        widest = self._pool.widest_level
        low, high = -self._best[0][1], 1.0
        for _ in range(_RATE_BISECTIONS):
            share = (low + high) / 2
            vacancy = Vacancy(self._room, hosts & (nic_gbps >= self._host_needs * share))
            reached = any(
                self._pack_within_headroom(vacancy, widest, domain, shapes[0], share)
                for domain in vacancy.holding(widest, self._pool.count)[:_DOMAINS_TRIED_PER_LEVEL]
                for shapes in self._shapes(vacancy, widest, domain)
            )
            low, high = (share, high) if reached else (low, share)

    def _shapes(self, vacancy: Vacancy, level: int, domain: int) -> Iterator[list[_Shape]]:
        """In rounds: the best of the first round that has a fit is taken."""
        pool = self._pool
        orders = layouts(self._demand.grid, pool.count, pool.kind.gpus_each)
        if level == vacancy.lowest_level:
            yield [_Shape(orders[0], 1, ANY)]
            return
        run = self._topology.domain_hosts(level, domain)

        def largest(lower: int) -> int:
            first, last = self._topology.domain_of[lower, [run[0], run[-1]]]
            return int(vacancy.counts(lower)[first : last + 1].max())

        rack, has_nvlink = largest(RACK), self._topology.has_nvlink_domains
        for sizes in _nvlink_splits(pool.count, largest(NVLINK)) if has_nvlink else [ANY]:
            yield [
                _Shape(layout, multiple, sizes)
                for layout in orders
                for multiple in (1, *[block for block in layout.blocks if block <= rack][-1:])
            ]

    def _pack(self, vacancy: Vacancy, level: int, domain: int, shape: _Shape) -> None:
        """As tightly as the free hosts allow, whatever the cuts have left."""
        plain = shape.rack_multiple == 1 and shape.nvlink_sizes == ANY
        allowed = None if plain else _by_shape(shape)
        if (hosts := Packer(vacancy, self._pool.count, allowed).pack(level, domain)) is not None:
            self._consider(hosts[shape.layout.position])

    def _pack_within_headroom(
        self, vacancy: Vacancy, level: int, domain: int, shape: _Shape, share: float
    ) -> bool:
        """As tightly as the cuts allow at `share` of the job's rate. True if that rate fits."""
        # Hosts in one NVLink domain send as one, so their load grows with their number.
        together = shape.nvlink_sizes.bit_length() - 1 if shape.nvlink_sizes != ANY else 1
        line = float(self._topology.line_gbps[vacancy.take(level, domain, 1)[0]])
        arrange = self._thinnest_at_the_ends if self._has_chain else None
        for margin in sorted({*_MARGINS, together, 2 * together}):
            allowed = self._by_headroom(shape, line, share, margin)
            hosts = Packer(vacancy, self._pool.count, allowed, arrange).pack(level, domain)
            if hosts is None:
                break
            offer = self._consider(hosts[shape.layout.position])
            if offer.fitting_gbps >= share * offer.wanted_gbps:
                return True
        return False

    def _by_headroom(self, shape: _Shape, line: float, share: float, margin: int) -> Allowed:
        demand, by_shape = self._demand, _by_shape(shape)

        @cache
        def carried(headroom: float, nominal: float, most: int) -> int:
            load = shape.layout.load_of_run[: most + 1] * margin
            gbps: Floats | float = demand.gbps or 0.0
            if demand.gbps is None:
                # A narrower cut elsewhere would lower the guarantee, so this errs to be safe.
                alone = np.minimum(line, (nominal or math.inf) / np.maximum(load, 1e-12))
                gbps = default_guarantee(demand, line, alone)
            return as_set(load * gbps * share <= max(headroom, 0.0))

        def allowed(level: int, domain: int, most: int) -> int:
            if level == NVLINK:
                return by_shape(level, domain, most)
            headroom, nominal = self._per_domain(level)
            return by_shape(level, domain, most) & carried(headroom[domain], nominal[domain], most)

        return allowed

    def _find_per_domain(self, level: int) -> tuple[list[float], list[float]]:
        """Each domain's headroom and nominal capacity, as its weakest rail limits them."""
        rails = self._topology.rails[level]
        # The extra entry is for a last host that has no links, and so no rail.
        headroom, nominal = (
            np.minimum.reduceat(np.append(gbps / rails.share, math.inf), rails.first)
            for gbps in (self._room.headroom(rails.cuts), self._topology.nominal_gbps[rails.cuts])
        )
        return headroom.tolist(), nominal.tolist()

    def _thinnest_at_the_ends(self, level: int, domains: list[int]) -> list[int]:
        """A chain crosses the cuts at its ends once, and the others twice."""
        if level == NVLINK or len(domains) < 3:
            return domains
        first, last = sorted(domains, key=self._per_domain(level)[0].__getitem__)[:2]
        return [first, *(domain for domain in domains if domain not in (first, last)), last]


def _by_shape(shape: _Shape) -> Allowed:
    def allowed(level: int, domain: int, most: int) -> int:
        if level == NVLINK:
            return shape.nvlink_sizes
        return multiples(shape.rack_multiple, most) if level == RACK else ANY

    return allowed


def _nvlink_splits(hosts: int, largest: int) -> list[int]:
    """How many hosts each NVLink domain may take: even shares, as the smallest sets the pace."""
    even = [size for size in range(min(largest, hosts), 0, -1) if hosts % size == 0]
    domains = math.ceil(hosts / largest)
    nearly_even = 1 << hosts // domains | 1 << math.ceil(hosts / domains)
    roomy = [1 << size for size in even if 2 * size > largest]
    thin = [1 << size for size in even if 2 * size <= largest]
    splits = list(dict.fromkeys((*roomy, nearly_even, *thin[:1], ANY, *thin[1:])))
    return splits if len(splits) <= _MOST_NVLINK_SPLITS else [*splits[:3], ANY, splits[-1]]
