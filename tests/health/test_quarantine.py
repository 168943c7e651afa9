"""Checks, holds, maintenance and the breaker."""

import random
from itertools import permutations

import pytest

from interlock_control import commands
from interlock_control.commands import Refusal
from interlock_topology.health.breaker import Breaker
from support.fabrics import link, racks, without_hosts
from support.loop import Looped
from support.watched import Watched, part


@pytest.fixture
def site():
    return Watched(racks(10, 10))


def hosts(rack, count=10):
    return " ".join(f"{rack}{number + 1}" for number in range(count))


def with_four_uplinks():
    document = racks(2, 2, uplink=200)
    for leaf in ("leaf-a", "leaf-b"):
        document["links"] += [link(leaf, "spine", 200) | {"id": f"{leaf}-{n}"} for n in (1, 2, 3)]
    return document


def test_an_operators_hold_outlasts_a_fault(site):
    site.hold("a1")
    site.report("a1")
    assert site.held() == {"a1": ["test", "operator"]}
    site.report("a1", healthy=True)
    assert site.held() == {"a1": ["operator"]}


def test_of_two_faults_the_second_holds_alone(site):
    site.report("a1", check="first")
    site.report("a1", check="second")
    site.report("a1", check="first", healthy=True)
    assert site.held() == {"a1": ["second"]}
    assert "on hold" in site.queue("x", 8, hosts=["a1"]).summary


@pytest.mark.parametrize("order", [*permutations([(1, False), (2, True), (3, False)])])
def test_unhealthy_healthy_unhealthy_ends_held_in_any_order(site, order):
    for at, healthy in order:
        site.report("a1", healthy, at=at)
    assert site.held() == {"a1": ["test"]}


def test_a_late_fault_does_not_undo_a_recovery_but_wins_a_tie(site):
    site.report("a1 a2", healthy=True, at=5)
    site.new_leader()
    site.report("a1", at=4)
    site.report("a2", at=5)
    site.report("a2", healthy=True, at=5)
    assert site.held() == {"a2": ["test"]}


def test_a_tripped_breaker_lets_hosts_recover_and_a_reset_holds_only_the_faulty(site):
    site.report("b1 b2")
    site.report(hosts("a"))
    assert "12 of 20 hosts" in site.state.records.site.breaker.cause
    site.report("b3")
    site.report("b1", healthy=True)
    assert site.held().keys() == {"b2"}
    site.new_leader()
    site.report(hosts("a"), healthy=True)
    site.do(commands.ResetBreaker())
    assert site.held().keys() == {"b2", "b3"}
    assert [kind for kind, _ in site.logged("breaker")] == ["breaker.tripped", "breaker.reset"]


def test_the_breaker_counts_a_host_once_and_a_slow_decline_too(site):
    for _ in range(12):
        site.report("a1")
        site.report("a1", healthy=True)
    site.report(hosts("a"), check="first")
    site.report(hosts("a") + " link:a1:n0-leaf-a", check="second")
    assert len(site.held()) == 11
    site.sleep(301)
    site.report(hosts("b", 5))
    site.sleep(301)
    site.report("b6")
    assert site.state.records.site.breaker.cause == "16 of 20 hosts would have been in quarantine"


def test_the_breaker_takes_a_count_and_always_allows_one():
    site = Watched(racks(1))
    site.report("a1")
    assert site.held()
    site = Watched(racks(10))
    site.do(commands.SetBreaker(Breaker(hosts=2)))
    for host in ("a1", "a2", "a3"):
        site.report(host)
    assert site.held().keys() == {"a1", "a2"}


@pytest.mark.parametrize("seed", range(20))
def test_holds_follow_the_latest_reports_whatever_the_order(seed):
    rng, site, latest = random.Random(seed), Watched(racks(3, 3)), {}
    for _ in range(80):
        names, check = (
            rng.sample(["a1", "a2", "a3", "b1", "b2", "b3"], rng.randint(1, 3)),
            rng.choice("xy"),
        )
        at, healthy = rng.random(), rng.random() < 0.6
        before = site.held()
        site.report(" ".join(names), healthy, check, at)
        for name in names:
            latest[name, check] = max(latest.get((name, check), (0, 0)), (at, healthy))
        assert len(site.held()) <= max(4, len(before))
        if rng.random() < 0.1:
            site.new_leader()
        if rng.random() < 0.2:
            site.do(commands.ResetBreaker())
        held = {(name, owner) for name, owners in site.held().items() for owner in owners}
        failing = {key for key, (_, healthy) in latest.items() if not healthy}
        assert held <= failing if site.state.records.site.breaker.cause else held == failing


def test_no_check_takes_a_cut_below_half():
    site = Watched(with_four_uplinks())
    site.report("link:leaf-a-1 link:leaf-a-2 link:leaf-a-3 switch:spine")
    assert site.held().keys() == {"leaf-a-1", "leaf-a-2"}
    site.report("link:leaf-a-1", healthy=True)
    assert site.held().keys() == {"leaf-a-2", "leaf-a-3"}


def test_lifting_a_checks_hold_forgets_the_check(site):
    site.report("a1")
    site.lift("a1", "health:test")
    site.report("a2")
    assert (site.held().keys(), site.state.records.checks.keys()) == ({"a2"}, {part("a2")})


def test_a_fault_outlasts_its_hosts_absence(site):
    site.report("a1")
    site.replace_fabric(without_hosts(racks(10, 10), "a1"))
    site.replace_fabric(racks(10, 10))
    assert site.held() == {"a1": ["test"]}


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        ("a1 A2.cluster", {}, "did you mean 'a2'"),
        ("switch:a1", {}, "no switch 'a1'"),
        ("a1", {"check": "flapping"}, "a rule's name"),
        ("a1", {"at": 1e6}, "in the future"),
    ],
)
def test_a_wrong_report_changes_nothing(site, names, options, cause):
    with pytest.raises(Refusal, match=cause):
        site.report(names, **options)
    assert not site.state.records.checks


def test_a_held_link_is_closed_to_new_jobs_and_one_in_maintenance_to_all():
    site = Looped(with_four_uplinks())
    site.admit("old", 16, hosts=["a1", "b1"], gbps=70)
    site.do(commands.PlaceHold(part("link:leaf-a-1"), "operator", "a bend"))
    assert site.queue("new", 16, gbps=20).shortfall.capacity_gbps == 600
    assert site.rates("old") == [100]

    site.do(commands.PlaceHold(part("link:leaf-a-1"), "operator", "a bend", maintenance=True))
    assert site.rates("old") == [75]
    work = {"owner": "operator", "cause": "a bend", "maintenance": True}
    for name in ("link:leaf-a-2", "switch:leaf-b", "a1"):
        with pytest.raises(Refusal, match="old would suffer"):
            site.do(commands.PlaceHold(part(name), **work))
    site.do(commands.PlaceHold(part("link:leaf-a-2"), **work, ends_at=site.now + 60, force=True))
    assert site.rates("old") == [50]

    site.do(commands.LiftHold(part("link:leaf-a-1"), "operator"))
    assert site.states("new") == ["queued"]
    site.sleep(60)
    assert (site.states("new"), site.state.records.holds) == (["admitted"], {})


def test_a_poor_link_is_held_only_while_its_cut_can_spare_it():
    site = Watched(with_four_uplinks())
    site.report("link:leaf-a-1")
    for gbps, held in ((0, set()), (200, {"leaf-a-1"})):
        site.set_link("leaf-a-2", gbps)
        site.set_link("leaf-a-3", gbps)
        site.sleep(0.1)
        assert site.held().keys() == held


def test_what_a_reset_holds_does_not_trip_the_breaker_again(site):
    site.report(hosts("a") + " b1")
    site.do(commands.ResetBreaker())
    site.report("b2")
    assert len(site.held()) == 12


def test_a_hand_placed_hold_neither_counts_as_a_checks_nor_replaces_one(site):
    for host in hosts("a").split():
        site.hold(host, "health:mine")
    site.report("b1")
    assert "b1" in site.held()
    with pytest.raises(Refusal, match="a failing check"):
        site.hold("b1", "health:test")


def test_holding_a_link_looks_at_no_other_hold(site, monkeypatch):
    monkeypatch.delattr("interlock_control.link_rates.allowed")
    site.report("link:a1:n0-leaf-a")
    assert site.state.planner.capacity.host_health.min() == 0
