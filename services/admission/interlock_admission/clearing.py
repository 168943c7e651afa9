"""Which jobs to clear so that enough hosts are free in one domain, whatever the bandwidth."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from interlock_admission.earmarks import Steps
from interlock_admission.ledger import Claim
from interlock_admission.needs import Want
from interlock_admission.outlook import Footprint
from interlock_topology.arrays import Ints
from interlock_topology.topology import RACK, Topology

_HOSTS_PER_STEP = 256
_BEST_PER_LEVEL = 3

Harm = tuple[int, int, int, float]


@dataclass(frozen=True, eq=False)
class Victim:
    """A job that could be asked to make way."""

    claim: Claim
    footprint: Footprint
    priority: int
    work: float
    """The GPU-seconds that it has run."""


Victims = frozenset[Victim]


def harm(victims: Collection[Victim]) -> Harm:
    """Less is better: the fewest jobs, then the lowest priorities, then the least work lost."""
    priorities = [one.priority for one in victims]
    work = sum(sorted(one.work for one in victims))
    return len(victims), max(priorities, default=-1), sum(priorities), work


def clearings(
    topology: Topology, want: Want, free: Ints, at_most: Ints, candidates: Sequence[Victim]
) -> Steps[list[Victims]]:
    """The best few at each level, since a wider one may not have the bandwidth.

    `free` is each host's free GPUs, and `at_most` the same with every candidate gone.
    """
    usable = (want.gpus > 0) & (at_most >= want.gpus)
    short = np.where(usable, want.gpus - free, 0).tolist()
    on_host = defaultdict(list)
    for count, victim in enumerate(sorted(candidates, key=lambda one: (one.priority, one.work))):
        hosts, gpus, _ = victim.footprint
        for host, own in zip(hosts.tolist(), gpus.tolist(), strict=True):
            if short[host] > 0:
                on_host[host].append((own, victim))
        if count % _HOSTS_PER_STEP == 0:
            yield
    opened_by: dict[int, Victims] = {}
    for count, (host, there) in enumerate(on_host.items()):
        opened_by[host] = _fewest_on_a_host(there, short[host])
        if count % _HOSTS_PER_STEP == 0:
            yield

    found: list[Victims] = []
    for level in range(want.level, RACK - 1, -1):
        starts, best = topology.domain_start[level], []
        holding = np.add.reduceat(usable, starts[:-1], dtype=np.int64) >= want.count
        for domain in np.flatnonzero(holding).tolist():
            inside = starts[domain] + np.flatnonzero(usable[starts[domain] : starts[domain + 1]])
            bundles = Counter(opened_by.get(host, frozenset()) for host in inside.tolist())
            lacking = want.count - bundles.pop(frozenset(), 0)
            best.append((yield from _fewest_in_a_domain(bundles, lacking)))
        found += heapq.nsmallest(_BEST_PER_LEVEL, best, key=harm)
    return found


def _fewest_on_a_host(there: list[tuple[int, Victim]], short: int) -> Victims:
    """`there` has each one's GPUs on the host, the least harmful first."""
    chosen = []
    while short > 0:
        enough = (pair for pair in there if pair[0] >= short)
        pair = next(enough, None) or max(there, key=lambda pair: pair[0])
        there.remove(pair)
        chosen.append(pair[1])
        short -= pair[0]
    return frozenset(chosen)


def _fewest_in_a_domain(bundles: Counter[Victims], lacking: int) -> Steps[Victims]:
    """Each bundle of jobs opens so many hosts. Tries ever higher priorities."""
    if lacking <= 0:
        return frozenset()
    harms = {}
    for count, bundle in enumerate(bundles):
        harms[bundle] = harm(bundle)
        if count % _HOSTS_PER_STEP == 0:
            yield
    order = sorted(bundles, key=lambda one: (len(one) / bundles[one], harms[one]))
    covers = []
    for highest in sorted({one[1] for one in harms.values()}):
        allowed = [bundle for bundle in order if harms[bundle][1] <= highest]
        left = lacking
        for at, bundle in enumerate(allowed):
            if bundles[bundle] >= left:
                # The last need not be the largest, only large enough.
                enough = (one for one in allowed[at:] if bundles[one] >= left)
                covers.append(frozenset().union(*allowed[:at], min(enough, key=harms.__getitem__)))
                break
            left -= bundles[bundle]
        yield
    return min(covers, key=harm)
