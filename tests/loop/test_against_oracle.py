"""Random fabrics, jobs and faults. What agents were told is checked by the oracle's own loads."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from interlock_control.commands import Refusal
from support.fabrics import random_fabric, random_traffic
from support.loop import Looped
from support.oracle import Oracle

SLACK = 1.011  # a cut of under 1% is not sent


def campaign(seed, seen):
    rng = random.Random(seed)
    document = random_fabric(rng)
    cluster, oracle, requests, rates = Looped(document), Oracle(document), {}, {}
    cluster.tenant("b", priority=5, ceiling_gbps=rng.choice([None, 30]))
    for step in range(60):
        running = [job for job in cluster.state.live.values() if job.grant]
        action = rng.choice("ssslllrii" if running else "s")
        if action == "s":
            hosts = rng.sample(sorted(oracle.hosts), min(len(oracle.hosts), rng.randint(2, 4)))
            request = {"gpus": len(hosts), "gpus_per_host": 1, "hosts": hosts, "queue": False}
            request |= {"tenant": rng.choice("ab"), "gbps": rng.uniform(2, 30)}
            requests[f"j{step}"] = request = request | random_traffic(rng, len(hosts))
            with suppress(Refusal):
                cluster.ask(f"j{step}", **request)
        elif action == "l":
            link = rng.choice(sorted(oracle.links))
            rates[link] = oracle.links[link]["gbps"] * rng.choice([0, 0.1, 0.5, 1])
            cluster.set_link(link, rates[link])
        elif action == "r":
            cluster.release(rng.choice(running).id)
        else:
            job = rng.choice(running)
            cluster.report(job.id, job.grant.hosts[0], busy=rng.random() < 0.5)
        cluster.tick(rng.choice([0, 1, 3]))
        check(cluster, oracle, requests, rates, seen)


def check(cluster, oracle, requests, rates, seen):
    governor = cluster.governor
    assert cluster.told == {host: governor.plan(host) for host in oracle.hosts}, "a host was missed"
    throttled = set()
    for kind, subject in cluster.kinds():
        (throttled.discard if kind == "throttle.ended" else throttled.add)(subject)

    sent, floors, sharers = defaultdict(float), defaultdict(float), Counter()
    for job in cluster.state.live.values():
        grant, pace = job.grant, governor.pace(job.id)
        assert (pace.throttle is not None) == (f"job:{job.id}" in throttled)
        seen[pace.throttle.code if pace.throttle else "idle" if pace.idle else "whole"] += 1
        number = governor.sharing.entrants.number[job.id]
        wire = governor._ceilings.wire_gbps[number]
        loads = oracle.load(requests[job.id], grant.hosts, grant.gpu_indices)
        on_nics = [oracle.capacity(cut, {}) / load for cut, load in loads.items() if cut[0] == 0]
        most = min([wire, *on_nics])
        for cut, load in loads.items():
            sent[cut] += load * (grant.gbps / 20 if pace.idle else most)
            floors[cut] += load * grant.gbps / 20
            sharers[cut] += 1
    for cut, gbps in sent.items():
        if sharers[cut] > 1:
            seen["shared"] += 1
            assert gbps <= max(oracle.capacity(cut, rates), floors[cut]) * SLACK, "overfilled"


@pytest.mark.parametrize("first_seed", [0, 20])
def test_ceilings_keep_every_shared_cut_within_its_capacity(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 20):
        print("seed", seed)
        campaign(seed, seen)
    assert seen.keys() == {"whole", "idle", "brownout", "broken", "shared"}
