"""The rounds that pre-flight needs on a simulated fabric, with 2% of hosts and one uplink bad.

The baseline is every pair of hosts, which takes at least one round fewer than there are hosts.
"""

import math
import random
import time
from statistics import median

from support.pairwise import Site

SEEDS = 20
FABRICS = (((4, 4), (1,)), ((32, 4), (1,)), ((32, 8, 4), (1, 7)))


def main():
    print("hosts  rounds: median, most  runs: median  all pairs: rounds, runs  exact  CPU s")
    for shape, oversubscription in FABRICS:
        hosts, results = math.prod(shape), []
        for seed in range(SEEDS):
            site = Site(random.Random(seed), shape, oversubscription)
            site.plant(hosts=max(1, hosts // 50), uplinks=1)
            start = time.process_time()
            verdict, rounds = site.investigate()
            exact = set(verdict.blamed) == set(site.faults)
            results.append((rounds, site.runs, exact, time.process_time() - start))
        rounds, runs, exact, seconds = zip(*results, strict=True)
        print(
            f"{hosts:5,}  {median(rounds):14g}  {max(rounds):4}  {median(runs):12,.0f}  "
            f"{hosts - 1:14,} {math.comb(hosts, 2):8,}  {sum(exact)}/{SEEDS}  {median(seconds):.2f}"
        )


main()
