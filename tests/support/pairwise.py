"""A fabric with planted faults, on which pairs of hosts are tested in no time.

It knows its racks and zones from its own arithmetic, and not from the code under test.
"""

import math
from collections import Counter

from interlock_diagnosis.preflight.grading import Standard
from interlock_diagnosis.preflight.layout import Layout
from interlock_diagnosis.preflight.planner import investigate
from interlock_diagnosis.preflight.trials import Benchmark, Trial
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology

NOISE = 0.015
LOSS_PER_LEVEL = 0.07  # more than the threshold, so distances must be told apart


class Site:
    def __init__(self, rng, shape, oversubscription=()):
        self.rng = rng
        self.topology = Topology(generate(Clos(shape, oversubscription, nics_per_host=2)))
        self.hosts = sorted(self.topology.host_index)
        self.sizes = [math.prod(shape[: level + 1]) for level in range(len(shape) - 1)]
        self.ratios = [math.prod(oversubscription[:n]) for n in range(1, len(shape))]
        self.faults = {}
        """By host or by (level, domain): a share of the usual speed, `dead` or `wrong`."""
        self.runs = 0
        self._number = {host: number for number, host in enumerate(self.hosts)}

    def above(self, host):
        number = self._number[host]
        return [(level, number // size) for level, size in enumerate(self.sizes, 1)]

    def hosts_worth(self, uplinks):
        return self.sizes[uplinks[0] - 1] / self.ratios[uplinks[0] - 1]

    def plant(self, hosts, uplinks=0):
        """No rack gets more bad hosts than it has good ones, less one."""
        rng, per_rack = self.rng, Counter()
        for host in rng.sample(self.hosts, hosts):
            rack = tuple(self.above(host)[:1])
            if 2 * (per_rack[rack] + 1) < (self.sizes or [len(self.hosts)])[0]:
                per_rack[rack] += 1
                self.faults[host] = rng.choice(["dead", "wrong", 0.5, rng.uniform(0.1, 0.9)])
        # Each under a different parent, so that some sibling is left to compare with.
        parents = set()
        for _ in range(uplinks if self.sizes else 0):
            chain = [*self.above(rng.choice(self.hosts)), "top"]
            level = rng.randrange(len(self.sizes))
            if chain[level + 1] not in parents:
                parents.add(chain[level + 1])
                self.faults[chain[level]] = rng.choice(["dead", 0.5, rng.uniform(0.1, 0.75)])

    def run_round(self, pairs):
        assert len({host for pair in pairs for host in pair}) == 2 * len(pairs)
        crossed = {pair: set(self.above(pair[0])) ^ set(self.above(pair[1])) for pair in pairs}
        load = Counter(uplinks for own in crossed.values() for uplinks in own)
        assert all(count <= max(1, self.hosts_worth(one)) for one, count in load.items())
        self.runs += len(pairs)
        return [self._trial(pair, crossed[pair]) for pair in pairs]

    def _trial(self, pair, crossed):
        faults = [self.faults.get(part, 1) for part in (*pair, *crossed)]
        if "dead" in faults:
            return Trial(pair, failure="exit status 1")
        built = min([1, *map(self.hosts_worth, crossed)]) * (1 - LOSS_PER_LEVEL * len(crossed) / 2)
        speed = min(1 if fault == "wrong" else fault for fault in faults)
        busbw = 100 * built * speed * self.rng.uniform(1 - NOISE, 1 + NOISE)
        return Trial(pair, {Benchmark("all_reduce", 16): busbw}, wrong_sums="wrong" in faults)

    def investigate(self, **standard):
        standard = Standard(**standard)
        return investigate(self.hosts, Layout(self.topology), standard, self.run_round)
