import pytest

from interlock_admission.spares import SparePolicy
from interlock_control import commands
from interlock_control.commands import Refusal
from support.fabrics import racks, with_hosts, without_hosts
from support.loop import Looped
from support.watched import Watched


def spared(document, per_zone=1, replace=True):
    site = Watched(document)
    site.do(commands.SetSpares(SparePolicy(per_zone, replace)))
    return site


def spares(site):
    return sorted(site.state.records.spares)


def waiting(site, job_id):
    return {one.host: one.reason for one in site.job(job_id).replacements if not one.new_host}


def test_each_type_has_its_pool_which_leaves_whole_racks_whole_and_fills_before_the_queue():
    site = spared(with_hosts(racks(4, 4, 2), "c1 c2", gpu_type="old"), 2)
    assert spares(site) == ["b3", "b4", "c1", "c2"]
    site.admit("all", 48)
    assert "2 that it could use are kept spare" in site.queue("more", 16).summary
    site.hold(spares(site)[0])
    site.release("all")
    assert (len(spares(site)), site.states("more")) == (4, ["admitted"])
    site.do(commands.SetSpares(SparePolicy()))
    assert spares(site) == []


def test_a_job_that_names_a_spare_gets_it_and_the_pool_is_filled_again():
    site = spared(racks(2))
    assert spares(site) == ["a2"]
    site.admit("x", 8, hosts=["a2"])
    assert spares(site) == ["a1"]


def test_the_nearest_spare_takes_the_same_rank_and_the_old_host_waits_for_the_scheduler():
    site = Watched(racks(4, 4))
    site.admit("other", 8, hosts=["a1"])
    assert site.admit("x", 24, candidates=["b1", "b2", "b3", "b4", "a4"]).hosts == (
        "b1",
        "b2",
        "b3",
    )
    site.do(commands.SetSpares(SparePolicy(2, True)))
    assert spares(site) == ["a4", "b4"]
    site.report("b2")
    job = site.job("x")
    assert (job.hosts, job.revision, spares(site)) == (("b1", "b4", "b3"), 1, ["a3", "a4"])
    assert site.logged("job.host") == [("job.host_failed", "job:x"), ("job.host_replaced", "job:x")]
    site.report("b2", healthy=True)
    site.new_leader()
    assert site.held().keys() == {"b2"}
    site.do(commands.Renew("x", revision=1))
    assert (site.held(), site.job("x").replacements) == ({}, ())


def test_a_spare_that_the_ledger_cannot_carry_is_passed_over():
    site = Watched(racks(2, 1, 1, uplink=[800, 100, 800]))
    site.admit("x", 16, gbps=50)
    site.do(commands.SetSpares(SparePolicy(2, True)))
    site.report("a1")
    assert site.job("x").hosts == ("c1", "a2")
    assert site.booked_on_uplinks() == {"leaf-a": 400, "leaf-c": 400}


def test_a_job_bound_to_a_rack_waits_and_is_not_moved_to_a_spare_elsewhere():
    site = Watched(racks(3, 1))
    site.admit("neighbour", 8, hosts=["a3"])
    site.admit("x", 16, within="rack")
    site.do(commands.SetSpares(SparePolicy(1, True)))
    site.queue("later", 8)
    site.report("a1")
    assert site.job("x").hosts == ("a1", "a2")
    assert "within its rack" in waiting(site, "x")["a1"]
    site.release("neighbour")
    assert (site.job("x").hosts, site.states("later")) == (("a3", "a2"), ["queued"])


def test_in_a_full_cluster_a_job_keeps_its_hosts_and_takes_one_back_that_recovers():
    site = spared(racks(2, 2), 0)
    before = site.admit("x", 32)
    site.report("a2")
    assert (site.job("x").grant, list(waiting(site, "x"))) == (before, ["a2"])
    site.report("a2", healthy=True)
    assert (site.job("x").grant, site.job("x").replacements) == (before, ())
    assert site.logged("job.host_r") == [("job.host_recovered", "job:x")]


def test_two_hosts_with_dead_nics_are_both_replaced():
    site = spared(racks(8), 2)
    old = site.admit("x", 24, gbps=90).hosts
    for host in old[:2]:
        site.set_link(f"{host}:n0-leaf-a", 0)
    site.report(" ".join(old[:2]))
    assert (site.job("x").hosts, site.job("x").grant.gbps) == (("a7", "a8", old[2]), 90)
    site.release("x")
    assert site.is_empty()
    assert site.held() == {host: ["test"] for host in old[:2]}


@pytest.mark.parametrize(
    ("replace", "action", "request_"),
    [(False, "replace", {}), (True, "hold", {}), (True, "replace", {"hosts": ["a1", "a2"]})],
)
def test_otherwise_a_job_moves_only_when_its_scheduler_asks(replace, action, request_):
    site = spared(racks(4), 1, replace)
    site.admit("x", 16, **request_)
    site.report("a1", action=action)
    assert site.job("x").hosts == ("a1", "a2")
    for _ in range(2):
        site.do(commands.ReplaceHost("x", "a1", "it hangs"))
        assert site.job("x").hosts == ("a4", "a2")
    with pytest.raises(Refusal, match="not on 'a3'"):
        site.do(commands.ReplaceHost("x", "a3", "it hangs"))


def test_small_jobs_share_a_host_before_they_take_the_spare():
    site = spared(racks(3))
    for job_id in "xy":
        site.admit(job_id, 2)
    site.report("a1")
    assert [site.job(job_id).grant.hosts for job_id in "xy"] == [("a2",), ("a2",)]
    assert spares(site) == ["a3"]


def test_the_agents_of_both_hosts_hear_of_a_move():
    site = Looped(racks(3))
    site.admit("x", 16)
    for host in ("a1", "a2"):
        site.report("x", host, busy=host == "a1")
    site.do(commands.ReplaceHost("x", "a1", "it hangs"))
    assert {host: len(plan.jobs) for host, plan in site.told.items()} == {"a1": 0, "a2": 1, "a3": 1}
    assert site.governor.activity.is_running("x")
    assert site.governor.pace("x").idle


def test_spares_gather_in_one_rack_when_that_makes_another_whole():
    site = Watched(racks(4, 4))
    site.admit("x", 16, hosts=["a1", "b1"], gbps=1)
    site.do(commands.SetSpares(SparePolicy(2, True)))
    assert spares(site) == ["a4", "b4"]
    site.queue("rack", 32, within="rack")
    site.release("x")
    assert site.states("rack") == ["admitted"]


def test_failed_hosts_that_have_left_the_fabric_are_still_replaced():
    site = spared(racks(3), 0)
    site.admit("x", 24)
    site.report("a1")
    site.do(commands.ReplaceHost("x", "a2", "it hangs"))
    site.replace_fabric(without_hosts(racks(5), "a1", "a2"), force=True)
    assert site.job("x").hosts == ("a4", "a5", "a3")


def test_a_check_that_keeps_moving_a_job_trips_the_breaker():
    site = spared(racks(8), 0)
    site.admit("x", 8)
    for _ in range(7):
        host = site.job("x").hosts[0]
        site.report(host)
        site.report(host, healthy=True)
    assert (site.job("x").revision, site.logged("breaker")) == (4, [("breaker.tripped", "health")])
