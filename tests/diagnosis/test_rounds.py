"""The planner, against a fabric with planted faults. `Site` checks that each round is lawful."""

import random

import numpy as np
import pytest

from interlock_diagnosis.preflight.findings import findings
from interlock_diagnosis.preflight.grading import Standard
from interlock_diagnosis.preflight.layout import Layout, Uplinks
from interlock_diagnosis.preflight.planner import investigate
from interlock_diagnosis.preflight.trials import Benchmark, Trial
from support.fabrics import random_fabric, topology_of
from support.pairwise import Site


def random_site(rng, fewest):
    shape = (
        rng.randint(fewest + 1, 6),
        *(rng.randint(fewest, 4) for _ in range(rng.randint(0, 2))),
    )
    return Site(rng, shape, tuple(rng.choice([1, 1, 2, 4]) for _ in shape[1:]))


def test_exactly_the_planted_faults_are_blamed_in_few_rounds():
    kinds = set()
    for seed in range(60):
        rng = random.Random(seed)
        site = random_site(rng, fewest=3)
        site.plant(hosts=rng.randint(0, max(1, len(site.hosts) // 5)), uplinks=rng.randint(0, 2))
        verdict, rounds = site.investigate()
        assert set(verdict.blamed) == set(site.faults), seed
        assert not verdict.undecided_hosts, seed
        assert rounds <= 12, seed
        for part, fault in site.faults.items():
            kind = {"dead": "failed", "wrong": "wrong_sums"}.get(fault, "slow")
            assert kind in verdict.blamed[part].faults, seed
            kinds.add((part[0] if isinstance(part, tuple) else "host", kind))
    assert len(kinds) == 7  # three for hosts, and two each for racks and zones


def test_however_much_is_broken_no_healthy_host_is_blamed_and_no_dead_one_passes():
    blamed = 0
    for seed in range(60):
        rng = random.Random(seed)
        site = random_site(rng, fewest=1)
        for host in site.hosts:
            if rng.random() < 0.3:
                site.faults[host] = rng.choice(["dead", "wrong", 0.5, rng.uniform(0.1, 0.9)])
            for uplinks in site.above(host):
                if rng.random() < 0.03:
                    site.faults[uplinks] = rng.choice(["dead", rng.uniform(0.1, 0.9)])
        verdict, _ = site.investigate()
        report = findings(verdict)
        assert all(one["host"] in site.faults for one in report["blamed_hosts"]), seed
        assert not {site.faults.get(host) for host in report["passed_hosts"]} & {"dead", "wrong"}
        blamed += len(report["blamed_hosts"])
    assert blamed > 100


def test_rounds_do_not_grow_with_the_fabric():
    site = Site(random.Random(0), (32, 8, 4), (1, 7))
    site.plant(hosts=20, uplinks=2)
    verdict, rounds = site.investigate()
    assert set(verdict.blamed) == set(site.faults)
    assert rounds <= 5
    assert site.runs < len(site.hosts)


@pytest.mark.parametrize(
    "chance", [Trial((), failure="no slot"), Trial((), {Benchmark("all_reduce", 16): 9})]
)
def test_one_bad_run_by_chance_is_forgiven(chance):
    site = Site(random.Random(0), (8,))

    def run_round(pairs):
        is_first, trials = not site.runs, site.run_round(pairs)
        return [Trial(pairs[0], chance.busbw, chance.failure), *trials[1:]] if is_first else trials

    verdict, _ = investigate(site.hosts, Layout(site.topology), Standard(), run_round)
    assert set(verdict.passed) == set(site.hosts)


def test_a_wrong_sum_is_never_forgiven():
    site = Site(random.Random(0), (8,))

    def run_round(pairs):
        is_first, trials = not site.runs, site.run_round(pairs)
        return [Trial(pairs[0], wrong_sums=True), *trials[1:]] if is_first else trials

    verdict, _ = investigate(site.hosts, Layout(site.topology), Standard(), run_round)
    assert (verdict.blamed, verdict.undecided_hosts) == ({}, site.hosts[:2])


def test_odd_fabrics_pair_only_like_hosts_and_agree_with_the_topology():
    for seed in range(15):
        rng = random.Random(seed)
        topology = topology_of(random_fabric(rng))
        layout, dead = Layout(topology), rng.choice(topology.hosts).name
        verdict, _ = investigate(
            topology.host_index,
            layout,
            Standard(),
            lambda pairs, dead=dead: [
                Trial(pair, {Benchmark(): 100}, "failed" if dead in pair else None)
                for pair in pairs
            ],
        )
        assert set(verdict.blamed) <= {dead}
        assert dead not in verdict.passed
        for grade in verdict.grades:
            one, other = numbers = [topology.host_index[host] for host in grade.trial.hosts]
            assert topology.hosts[one].gpu_type == topology.hosts[other].gpu_type
            span = topology.span(np.array(numbers))
            assert layout.distance(*grade.trial.hosts) == span
            assert sum(isinstance(part, Uplinks) for part in grade.parts) == 2 * max(0, span - 1)
