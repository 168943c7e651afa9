"""Placement against trying every set of hosts, in every order."""

import random
from collections import Counter
from itertools import permutations

import pytest

from interlock_control.commands import Refusal
from support.cluster import Cluster
from support.fabrics import random_fabric
from support.oracle import Oracle


def highest_rate(oracle, request, count, free_hosts, booked, rates):
    best = 0
    indices = [range(request["gpus"] // count)] * count
    for hosts in permutations(free_hosts, count):
        if request["profile"] == "all_to_all" and list(hosts) != sorted(hosts):
            continue
        load = oracle.load(request, hosts, indices).items()
        best = max(best, min((oracle.capacity(c, rates) - booked[c]) / own for c, own in load))
    return best


@pytest.mark.parametrize("profile", ["collective", "all_to_all"])
@pytest.mark.parametrize("seed", range(25))
def test_a_job_waits_only_if_no_hosts_and_no_order_would_do(seed, profile):
    rng = random.Random(seed)
    while not 5 <= len((document := random_fabric(rng, uniform=True))["hosts"]) <= 8:
        pass
    oracle, cluster = Oracle(document), Cluster(document)
    size, free = document["hosts"][0]["gpus"], sorted(oracle.hosts)
    rates = {link: oracle.links[link]["gbps"] / 4 for link in rng.sample(list(oracle.links), 3)}
    for link, gbps in rates.items():
        cluster.set_link(link, gbps)
    first = {"gpus": 2 * size, "hosts": rng.sample(free, 2), "gbps": 8, "adopt": True}
    grant = cluster.admit("first", **first)
    load = oracle.load(first, grant.hosts, grant.gpu_indices)
    booked = Counter({cut: own * grant.gbps for cut, own in load.items()})
    free = [host for host in free if host not in grant.hosts]

    count = rng.randint(2, min(4, len(free)))
    request = {"gpus": count * size, "profile": profile}
    best = highest_rate(oracle, request, count, free, booked, rates)
    if best > 0:
        assert cluster.ask("fits", **request, gbps=best, dry_run=True).job.grant
    try:
        reason = cluster.queue("too-fast", **request, gbps=best * 1.3 + 0.01, dry_run=True)
    except Refusal:
        assert highest_rate(oracle, request, count, oracle.hosts, Counter(), {}) < best * 1.3 + 0.01
    else:
        start = reason.shortfall.start_gbps
        assert best * 0.95 - 0.001 <= start <= best + 1e-6
        assert not start or cluster.admit("as-advised", **request, gbps=start)
