"""Faults, holds, leases, adoption and new topologies, under running jobs."""

import pytest

from interlock_control.commands import Refusal, Renew
from interlock_control.state import State
from support.cluster import Cluster
from support.fabrics import racks, with_hosts, without_hosts


def test_a_default_guarantee_starts_at_what_a_fault_leaves_and_is_raised_first():
    cluster = Cluster(racks(2, 2))
    cluster.set_link("leaf-a-spine", 200)
    grant = cluster.admit("derived", 16, hosts=["a1", "b1"])
    assert (grant.gbps, grant.wanted_gbps) == (25, pytest.approx(88.235, abs=1e-3))
    assert "800 once its links are repaired" in cluster.queue("fixed", 16, gbps=30).message(None)
    cluster.set_link("leaf-a-spine", 400)
    assert cluster.job("derived").grant.gbps == 50
    cluster.set_link("leaf-a-spine", 800)
    assert cluster.job("derived").grant.gbps == grant.wanted_gbps
    assert cluster.states("fixed") == ["queued"]


def test_it_waits_if_another_job_is_in_the_way_too_or_nothing_is_left():
    cluster = Cluster(racks(2, 2))
    cluster.admit("other", 16, hosts=["a1", "b1"], gbps=20)
    cluster.set_link("leaf-a-spine", 400)
    cluster.queue("derived", 16, hosts=["a2", "b2"])
    cluster.set_link("leaf-a-spine", 0)
    cluster.release("other")
    assert cluster.reason("derived").shortfall.start_gbps == 0


def test_a_fault_leaves_running_jobs_their_guarantees():
    cluster = Cluster(racks(2, 2))
    grant = cluster.admit("job", 16, hosts=["a1", "b1"], gbps=80)
    cluster.set_link("leaf-a-spine", 100)
    assert cluster.job("job").grant == grant
    assert cluster.queue("next", 16, gbps=1).shortfall.free_gbps == 0


def test_adoption_may_overbook_a_cut_and_use_a_held_host_but_not_a_held_gpu():
    cluster = Cluster(racks(2, 2))
    cluster.admit("first", 16, hosts=["a1", "b1"], gbps=100)
    cluster.hold("a2")
    cluster.admit("adopted", 16, hosts=["a2", "b2"], gbps=100, adopt=True)
    assert cluster.booked_on_uplinks() == {"leaf-a": 1600, "leaf-b": 1600}
    with pytest.raises(Refusal, match="in use: a1") as refusal:
        cluster.ask("twice", 1, hosts=["a1"], adopt=True)
    assert refusal.value.why == "gpus_taken"


def test_a_host_is_out_while_any_hold_is_on_it():
    cluster = Cluster(racks(1))
    cluster.hold("a1", "operator")
    cluster.hold("a1", "slurm")
    assert "1 that it could use is on hold" in cluster.queue("job", 8).summary
    cluster.lift("a1", "slurm")
    assert cluster.states("job") == ["queued"]
    cluster.lift("a1", "operator")
    assert cluster.states("job") == ["admitted"]


def test_a_lease_runs_out_unless_it_is_renewed():
    cluster = Cluster(racks(1))
    cluster.admit("running", 8, lease_s=10)
    cluster.queue("forgotten", 8, lease_s=15)
    cluster.queue("no-lease", 8)
    cluster.sleep(9)
    cluster.do(Renew("running"))
    cluster.sleep(9)
    assert cluster.states("running", "forgotten") == ["admitted", "released"]
    cluster.sleep(1)
    assert cluster.states("running", "no-lease") == ["released", "admitted"]
    with pytest.raises(Refusal, match="its lease ran out"):
        cluster.do(Renew("running"))


def test_an_outage_of_the_server_ends_no_lease():
    cluster = Cluster(racks(1))
    cluster.admit("job", 8, lease_s=10)
    cluster.now = 1000
    cluster.state = State(cluster.state.records, cluster.state.rules, cluster.now)
    cluster.sleep(9)
    assert cluster.states("job") == ["admitted"]
    cluster.sleep(1)
    assert cluster.states("job") == ["released"]


def test_hosts_that_return_while_their_job_runs_are_still_its_own():
    cluster = Cluster(racks(1, 1, 1))
    cluster.admit("job", 24, gbps=10)
    before = cluster.booked()
    cluster.replace_fabric(without_hosts(racks(1, 1, 1), "a1"), force=True)
    assert cluster.booked_on_uplinks() == {"leaf-b": 80, "leaf-c": 80}
    cluster.replace_fabric(without_hosts(racks(1, 1, 1, 1), "a1", "d1"))
    cluster.replace_fabric(racks(1, 1, 1))
    assert cluster.booked() == before
    assert cluster.queue("next", 1).code == "gpus"


def test_a_candidate_that_leaves_the_fabric_does_not_strand_the_job():
    cluster = Cluster(racks(2))
    cluster.admit("running", 16)
    cluster.queue("job", 8, candidates=["a1", "a2"])
    cluster.replace_fabric(racks(1), force=True)
    cluster.release("running")
    assert cluster.job("job").grant.hosts == ("a1",)


def test_taking_gpus_from_under_a_job_needs_force():
    cluster = Cluster(racks(1))
    cluster.admit("low", 4)
    cluster.admit("high", 4)
    with pytest.raises(Refusal, match=r"in use \(a1\) by high;"):
        cluster.replace_fabric(with_hosts(racks(1), "a1", gpus=4))


def test_a_job_that_a_new_fabric_cannot_carry_waits_for_one_that_can():
    cluster = Cluster(racks(2), patience_s=0)
    cluster.admit("running", 8, hosts=["a1"])
    cluster.queue("large", 16)
    cluster.replace_fabric(racks(1))
    assert cluster.reason("large").code == "fabric"
    cluster.replace_fabric(racks(3))
    assert cluster.states("large") == ["admitted"]
