"""What placement does for speed, beyond fitting: peaks, rank orders, weak rails, overbooking."""

import math

import pytest

from interlock_admission.standing import Reservation
from interlock_control.commands import Refusal, SetReservation
from interlock_control.loop.governor import Governor
from support.cluster import Cluster
from support.fabrics import racks

GRID = [{"name": "tp", "size": 8}, {"name": "dp", "size": 2}, {"name": "pp", "size": 2}]
LIGHT = {"profile": "sparse", "comm_fraction": 0.0005, "candidates": ["a3", "c1"]}


def ceilings(cluster, host):
    state = cluster.state
    governor = Governor(state.records, dict(state.planner.ledger.claims), cluster.now)
    return {setting.rates.ceiling_gbps for setting in governor.plan(host).settings}


@pytest.fixture
def uneven():
    """Its pipeline gets 25 of 100 Gbit/s through a's uplink. Its rings stay in their racks."""
    cluster = Cluster(racks(3, 3, 1, uplink=[200, 1000, 800]))
    cluster.admit("uneven", 32, parallelism=GRID, hosts=["a1", "a2", "b1", "b2"])
    return cluster


def test_a_job_gets_no_ceiling_while_its_peaks_fit(uneven):
    uneven.admit("other", 16, candidates=["b3", "c1"])
    assert ceilings(uneven, "a1") == {math.inf}
    uneven.set_link("leaf-b-spine", 600)
    assert max(ceilings(uneven, "a1")) < 25


def test_a_chosen_placement_keeps_off_peaks_but_a_named_rate_gets_the_arithmetic(uneven):
    """The guarantee is 23.5 Gbit/s, which leaves 11.9 on a's uplink."""
    assert uneven.queue("derived", 16, **LIGHT).code == "bandwidth"
    uneven.state.rebuild()
    assert uneven.queue("after-a-restart", 16, **LIGHT).code == "bandwidth"
    uneven.admit("named", 16, gbps=1.4, candidates=["a3", "c1"])
    assert max(ceilings(uneven, "a1")) < 25


def test_a_job_does_not_duck_under_a_booking_by_taking_a_slow_rank_order():
    """With its rings across a's uplink it would be promised half the rate, and that would fit."""
    cluster = Cluster(racks(2, 2, 2))
    cluster.admit("other", 16, hosts=["b1", "c1"], gbps=25)
    slow = cluster.admit("slow", 32, parallelism=GRID, hosts=["a1", "b2", "a2", "c2"], dry_run=True)
    assert cluster.queue("job", 32, parallelism=GRID).code == "bandwidth"
    cluster.release("other")
    assert cluster.job("job").grant.gbps > 1.9 * slow.gbps


def test_a_job_goes_round_a_weak_rail_that_would_carry_only_its_guarantee():
    cluster = Cluster(racks(2, 2, 2, uplink=400, rails=2))
    assert {host[0] for host in cluster.admit("job", 32, dry_run=True).hosts} == {"a", "b"}
    cluster.set_link("leaf-a1-spine", 380)
    assert {host[0] for host in cluster.admit("job", 32).hosts} == {"b", "c"}


def test_overbooking_lets_jobs_share_a_cut_but_gives_no_one_job_more():
    cluster = Cluster(racks(4, 4, uplink=400) | {"overbooking": 2})
    with pytest.raises(Refusal):
        cluster.ask("greedy", 16, hosts=["a1", "b1"], gbps=51)
    assert cluster.admit("derived", 16, hosts=["a1", "b1"], dry_run=True).gbps < 50
    for number in (1, 2):
        cluster.admit(f"job{number}", 16, hosts=[f"a{number}", f"b{number}"], gbps=50)
    assert cluster.queue("third", 16, hosts=["a3", "b3"], gbps=1).code == "bandwidth"
    cluster.replace_fabric(racks(4, 4, uplink=400))
    assert ceilings(cluster, "a1") == {25}


def test_overbooking_gives_no_one_job_more_of_a_faulty_cut_and_says_so():
    cluster = Cluster(racks(2, 2, uplink=400) | {"overbooking": 4})
    with pytest.raises(Refusal, match=r"uplinks .* where there is 400;"):
        cluster.ask("greedy", 16, hosts=["a1", "b1"], gbps=51)
    cluster.set_link("leaf-a-spine", 200)
    short = cluster.queue("named", 16, hosts=["a1", "b1"], gbps=26, queue=False).shortfall
    assert (short.needed_gbps, short.free_gbps) == (208, 200)
    cluster.admit("derived", 16, hosts=["a1", "b1"])
    cluster.hold("a2")
    cluster.lift("a2")
    assert cluster.job("derived").grant.gbps == pytest.approx(25)


def test_a_reason_gives_peaks_to_their_job_and_a_rate_that_starts(uneven):
    reason = uneven.queue("derived", 16, candidates=["a3", "c1"], queue=False)
    (holder,) = reason.shortfall.holders
    assert (holder.gbps, reason.shortfall.reserved_gbps) == (pytest.approx(200), 0)
    uneven.admit("named", 16, candidates=["a3", "c1"], gbps=reason.shortfall.start_gbps)


def test_peaks_keep_no_tenant_from_its_reservation(uneven):
    uneven.do(SetReservation(Reservation("own", "b", "rack", "leaf-a", 11)))
    uneven.admit("light", 16, tenant="b", **LIGHT)


def test_an_adopted_job_has_the_same_peaks_before_and_after_a_restart():
    cluster = Cluster(racks(3, 3, uplink=[200, 1000]))
    cluster.admit("other", 16, hosts=["a3", "b3"], gbps=20)
    cluster.admit("uneven", 32, parallelism=GRID, hosts=["a1", "a2", "b1", "b2"], adopt=True)
    cluster.release("other")
    before = list(cluster.state.planner.ledger.peaked)
    cluster.state.rebuild()
    assert before == list(cluster.state.planner.ledger.peaked) == ["uneven"]
