"""How often placement misses, on fabrics small enough to try every way to deal ranks to racks.

The baseline is that exhaustive search. Each job asks for the highest rate that it found.
"""

import random
from collections import Counter
from itertools import product

from interlock_control.commands import Refusal
from support.cluster import Cluster
from support.fabrics import racks

CASES = 400


def highest_rate(cluster, sizes, count, traffic):
    best = 0
    for dealt in product(range(len(sizes)), repeat=count):
        if all(dealt.count(rack) <= size for rack, size in enumerate(sizes)):
            hosts = [f"{'abcd'[rack]}{dealt[:n].count(rack) + 1}" for n, rack in enumerate(dealt)]
            fields = {"hosts": hosts, "max_slowdown": 0, "dry_run": True, **traffic}
            best = max(best, cluster.admit("job", 8 * count, **fields).gbps)
    return best


def main():
    rng = random.Random(0)
    tried, missed = Counter(), Counter()
    for _ in range(CASES):
        count = rng.choice([4, 6])
        while sum(sizes := [rng.randint(1, 4) for _ in range(rng.randint(2, 4))]) < count:
            pass
        cluster = Cluster(racks(*sizes, uplink=[rng.choice([100, 200, 200, 400]) for _ in sizes]))
        kind = rng.choice(["collective", "all_to_all", "point_to_point", *["parallelism"] * 3])
        traffic = {"profile": kind}
        if kind == "parallelism":
            inner = rng.choice([2, count // 2])
            grid = zip(
                ["tp", *rng.sample(["dp", "pp", "ep"], 2)], (8, inner, count // inner), strict=True
            )
            traffic = {kind: [{"name": name, "size": size} for name, size in grid]}
        gbps = highest_rate(cluster, sizes, count, traffic)
        tried[kind] += 1
        try:
            cluster.admit("job", 8 * count, gbps=gbps, **traffic)
        except Refusal:
            missed[kind] += 1
    for kind, cases in sorted(tried.items()):
        print(f"{kind}: missed {missed[kind]} of {cases}")


main()
