from math import inf

import pytest

from interlock_admission.lanes import Lane, LaneTable
from interlock_control import commands
from interlock_control.loop import drain
from interlock_control.loop.drain import preview_drain
from interlock_control.loop.governor import GRACE_S
from support.fabrics import racks, without_hosts
from support.loop import Looped

UPLINK = "leaf-a-spine"


def lanes(*dscps):
    return commands.SetLanes(
        LaneTable(tuple(Lane(n, dscp, dscp // 8, n) for n, dscp in enumerate(dscps)))
    )


@pytest.fixture
def pair():
    """Two jobs on uplinks that carry 100 Gbit/s a GPU of one job."""
    cluster = Looped(racks(2, 2))
    cluster.tenant("a", priority=6)
    cluster.admit("high", 16, hosts=["a1", "b1"], gbps=40)
    cluster.admit("low", 16, hosts=["a2", "b2"], gbps=40, tenant="b")
    return cluster


def test_a_job_alone_has_no_ceiling_even_in_a_brownout():
    cluster = Looped(racks(2, 2))
    cluster.admit("alone", 16, hosts=["a1", "b1"], gbps=40)
    assert cluster.rates("alone") == [100]
    cluster.set_link(UPLINK, 80)
    assert cluster.rates("alone") == [10]
    assert cluster.held("a1") == {0: (40, inf, inf)}


def test_jobs_that_share_a_cut_which_they_cannot_fill_have_no_ceiling():
    cluster = Looped(racks(2, 2, uplink=1600))
    cluster.admit("one", 16, hosts=["a1", "b1"], gbps=40)
    cluster.admit("two", 16, hosts=["a2", "b2"], gbps=40)
    assert cluster.held("a1") == {0: (40, inf, inf)}


def test_a_tenants_ceiling_limits_loans_and_never_a_guarantee():
    cluster = Looped(racks(2, 2))
    cluster.admit("job", 16, hosts=["a1", "b1"], gbps=40)
    cluster.tenant("a", ceiling_gbps=60)
    assert cluster.held("a1") == {0: (40, 60, 60)}
    cluster.tenant("a", ceiling_gbps=10)
    assert cluster.held("a1") == {0: (40, 40, 40)}


def test_what_is_left_is_lent_and_runs_out_to_the_guarantee(pair):
    assert pair.held("a1") == pair.held("b2", "n7") == {0: (40, 50, 40)}
    pair.release("low")
    assert (pair.held("a1"), pair.held("a2")) == ({0: (40, inf, inf)}, {})


def test_an_idle_jobs_bandwidth_is_lent_and_recalled_at_the_next_tick(pair):
    pair.report("high", "a1", busy=True)
    pair.report("high", "b1", busy=False)
    assert pair.rates("high", "low") == [50, 50]
    pair.report("high", "a1", busy=False)
    assert pair.rates("high", "low") == [40, 98]
    pair.report("high", "b1", busy=True)
    assert pair.rates("high", "low") == [50, 50]
    assert pair.moves.hosts == ["a2", "b2", "a1", "b1"], "cuts go before raises"
    assert pair.events == []


def test_an_intent_or_a_lost_agent_recalls_the_loan(pair):
    pair.report("high", "a1", busy=False)
    pair.governor.activity.expect("high", pair.now + 1)
    pair.tick(25)
    assert pair.rates("low") == [50]
    pair.tick(10)
    assert pair.rates("low") == [98]
    pair.governor.lose("a1")
    pair.tick()
    assert pair.rates("low") == [50]


def test_the_lowest_priority_gives_way_and_recovers_in_steps(pair):
    pair.set_link(UPLINK, 400)
    assert pair.rates("high", "low") == [40, 10]
    (event,) = pair.events
    assert (event.kind, event.tenant) == ("throttle.started", "b")
    assert event.subjects == ("job:low", f"link:{UPLINK}")
    assert event.details["gave_way_to"] == [{"job": "high", "tenant": "a", "gbps": 320}]
    assert event.cause == (
        "it can count on 10 of its 40 Gbit/s a GPU: 400 of 800 Gbit/s is left on the uplinks of "
        "rack leaf-a (leaf-a-spine), where higher priorities go first"
    )

    pair.set_link(UPLINK, 160)
    assert pair.rates("high", "low") == [18, 2]
    pair.set_link(UPLINK, 800)
    steps = []
    for _ in range(12):
        pair.tick()
        steps.append(tuple(pair.rates("high", "low")))
    assert list(dict.fromkeys(steps)) == [(18, 2), (38, 2), (40, 20), (40, 40), (50, 50)]
    assert pair.kinds()[1:] == [
        ("throttle.started", "job:high"),
        ("throttle.deepened", "job:low"),
        ("throttle.ended", "job:high"),
        ("throttle.ended", "job:low"),
    ]


def test_a_job_whose_nic_is_down_is_broken_and_drags_nobody_down(pair):
    pair.report_link("a1", "n3", 0)
    assert pair.rates("high", "low") == [2, 98]
    assert pair.kinds() == [("job.broken", "job:high")]
    assert "NIC n3 of a1" in pair.governor.pace("high").throttle.message()
    pair.release("high")
    assert (pair.events[-1].kind, pair.events[-1].cause) == ("throttle.ended", "it has ended")


def test_an_agents_word_counts_before_it_is_saved_and_the_lower_word_stands(pair):
    link = "a1:n0-leaf-a"
    pair.report_link("a1", "n0", 20)
    assert (pair.rates("high"), pair.state.records.observed_gbps) == ([20], {})
    pair.save()
    pair.set_link(link, 30)
    pair.restart()
    assert pair.rates("high") == [20]
    pair.report_link("a1", "n0", 4000)
    pair.save()
    pair.tick(20)
    assert (pair.rates("high"), pair.state.records.observed_gbps) == ([30], {})


def test_a_repair_that_is_reported_while_the_fault_is_being_saved_is_not_lost(pair):
    pair.report_link("a1", "n0", 0)
    in_flight = dict(pair.governor.links.unsaved)
    pair.report_link("a1", "n0", 100)
    pair.do(commands.Observe(in_flight))
    pair.governor.links.saved(in_flight, pair.state.records)
    pair.tick(20)
    assert pair.rates("high") == [50]
    pair.save()
    assert pair.state.records.observed_gbps == pair.governor.links.unsaved == {}


def test_a_bonds_links_share_what_the_agent_sees():
    document = racks(2, 2, nics=1)
    document["links"].append({"id": "twin", "a": "a1", "a_port": "n0", "b": "leaf-a", "gbps": 100})
    cluster = Looped(document)
    cluster.report_link("a1", "n0", 100)
    assert cluster.governor.links.unsaved == {"a1:n0-leaf-a": 50, "twin": 50}


def test_a_small_move_is_not_sent_but_a_guarantee_is_always_made_whole(pair):
    pair.set_link(UPLINK, 798)
    assert (pair.moves.hosts, pair.held("a2")[0][1]) == ([], 50)
    pair.set_link(UPLINK, 638)
    assert pair.held("a2")[0][1] == 39.75
    pair.set_link(UPLINK, 640)
    pair.tick(10)
    assert pair.held("a2")[0][1] == 40


def test_a_frozen_loop_moves_nothing_and_gives_a_new_job_its_guarantee():
    cluster = Looped(racks(3, 3))
    for number in "12":
        cluster.admit(number, 16, hosts=[f"a{number}", f"b{number}"], gbps=20)
    cluster.do(commands.Freeze(True))
    cluster.admit("3", 16, hosts=["a3", "b3"], gbps=10)
    cluster.set_link(UPLINK, 200)
    assert [cluster.held(host)[0][1] for host in ("a1", "a2", "a3")] == [50, 50, 10]
    assert cluster.events == []
    cluster.do(commands.Freeze(False))
    assert [cluster.held(host)[0][1] for host in ("a1", "a2", "a3")] == [10, 10, 5]
    assert len(cluster.events) == 3


def test_a_new_leader_is_provisional_until_agents_report_or_its_grace_ends(pair):
    pair.restart()
    for host in ("a1", "a2", "b1"):
        pair.governor.heard_from(host)
    pair.tick()
    assert pair.governor.provisional
    pair.governor.heard_from("b2")
    pair.tick()
    assert (pair.governor.provisional, len(pair.moves.hosts)) == (False, 4)
    pair.restart()
    pair.sleep(GRACE_S)
    assert not pair.governor.provisional


def test_tenants_on_one_nic_get_different_lanes_where_there_are_enough():
    cluster = Looped(racks(2, nics=1))
    cluster.do(lanes(26, 10))
    cluster.tenant("c")
    part = {"hosts": ["a1", "a2"], "gpus_per_host": 2, "gbps": 5}
    got = [
        cluster.admit(f"j{n}", 4, tenant=tenant, **part).lane.dscp
        for n, tenant in enumerate("aabc")
    ]
    assert got == [26, 26, 10, 10]
    cluster.report_link("a1", "n0", 80)
    assert cluster.held("a1") == {26: (20, 40, 20), 10: (20, 40, 20)}
    plan = cluster.told["a1"]
    assert list(map(plan.shares_lane_with_another_tenant, plan.jobs)) == [False, False, True, True]


def test_a_job_keeps_its_lane_when_the_table_changes():
    cluster = Looped(racks(2, nics=1))
    part = {"hosts": ["a1", "a2"], "gpus_per_host": 4, "gbps": 5}
    cluster.admit("old", 8, **part)
    cluster.do(lanes(26))
    cluster.admit("new", 8, tenant="b", **part)
    old, new = (job.lane for job in cluster.told["a1"].jobs)
    assert (old.dscp, new.dscp) == (0, 26)
    assert old.index != new.index


def test_the_loop_follows_a_new_fabric(pair):
    pair.report_link("a2", "n0", 10)
    pair.replace_fabric(without_hosts(racks(2, 2), "a1"), force=True)
    assert pair.rates("high", "low") == [100, 10]
    assert pair.held("b1") == {}


def test_a_preview_says_what_a_drain_then_does():
    document = racks(2, 2, uplink=400)
    document["switches"].append({"name": "spare", "tier": 2})
    document["links"] += [{"id": r, "a": f"leaf-{r}", "b": "spare", "gbps": 400} for r in "ab"]
    cluster = Looped(document)
    cluster.admit("high", 16, hosts=["a1", "b1"], gbps=40)
    cluster.admit("low", 16, hosts=["a2", "b2"], gbps=40, priority=1)
    preview = preview_drain(cluster.governor.sharing, ["a"], ["spare"])
    assert (preview.links, [cut.after_gbps for cut in preview.cuts]) == (2, [400, 400])
    assert [(one.job.id, one.before_gbps, one.after_gbps) for one in preview.jobs] == [
        ("low", 50, pytest.approx(10)),
        ("high", 50, 40),
    ]
    cluster.tick()
    assert cluster.rates("low", "high") == [50, 50]
    cluster.set_link("a", 0)
    cluster.set_link("b", 0)
    assert cluster.governor.pace("low").throttle == preview.jobs[0].throttle


def test_a_lease_runs_out_unless_agents_still_see_the_job():
    cluster = Looped(racks(2, 2))
    for job_id in ("seen", "unseen"):
        cluster.admit(job_id, 8, lease_s=10)
    host = cluster.job("seen").grant.hosts[0]
    cluster.report("seen", host, busy=None)

    def pass_time():
        cluster.now += 11
        cluster.do(commands.Tick(is_running=cluster.governor.activity.is_running))

    pass_time()
    assert cluster.states("seen", "unseen") == ["admitted", "released"]
    cluster.governor.lose(host)
    pass_time()
    assert cluster.states("seen") == ["released"]


def test_a_job_on_part_of_a_host_cannot_take_its_neighbours_share_of_the_nic():
    cluster = Looped(racks(2, nics=1))
    cluster.do(lanes(26, 10))
    cluster.admit("small", 4, hosts=["a1", "a2"], gpus_per_host=2, gbps=12.5)
    assert cluster.held("a1") == {26: (25, inf, inf)}
    cluster.admit("large", 12, tenant="b", hosts=["a1", "a2"], gpus_per_host=6, gbps=12.5)
    assert cluster.held("a1") == {26: (25, 25, 25), 10: (75, 75, 75)}


def test_a_job_whose_nics_can_pass_its_line_rate_is_held_to_what_others_leave():
    cluster = Looped(racks(2, 2))
    cluster.admit("chain", 16, hosts=["a1", "b1"], profile="point_to_point", gbps=100)
    assert cluster.held("a1") == {0: (50, inf, inf)}
    cluster.admit("ring", 16, hosts=["a2", "b2"], gbps=50, tenant="b")
    assert cluster.held("a1") == cluster.held("a2") == {0: (50, 50, 50)}
    cluster.report("ring", "a2", busy=False)
    assert (cluster.rates("chain"), cluster.held("a1")) == ([100], {0: (50, 97.5, 50)})


def test_a_tenants_ceiling_at_the_line_rate_holds_a_job_that_could_pass_it():
    cluster = Looped(racks(2, nics=1))
    cluster.admit("job", 4, hosts=["a1", "a2"], gpus_per_host=2, gbps=5)
    cluster.tenant("a", ceiling_gbps=20)
    assert cluster.held("a1") == {0: (10, 40, 40)}


def test_a_job_that_a_freeze_keeps_under_its_guarantee_says_so(pair):
    pair.set_link(UPLINK, 400)
    pair.do(commands.Freeze(True))
    assert pair.governor.pace("low").throttle.code == "brownout"
    pair.set_link(UPLINK, 800)
    pair.tick(20)
    throttle = pair.governor.pace("low").throttle
    assert (throttle.code, throttle.assured_gbps) == ("frozen", pytest.approx(10))
    assert throttle.message() == "the loop is frozen, and holds it to 10 of its 40 Gbit/s a GPU"
    assert pair.governor.sharing.short.tolist() == [False, True]
    pair.do(commands.Freeze(False))
    assert pair.governor.pace("low").throttle is None
    assert pair.kinds() == [("throttle.started", "job:low"), ("throttle.ended", "job:low")]


def test_a_second_fault_after_half_a_repair_is_logged(pair):
    for gbps in (400, 600, 400):
        pair.set_link(UPLINK, gbps)
        pair.tick(20)
    assert pair.kinds() == [("throttle.started", "job:low"), ("throttle.deepened", "job:low")]


@pytest.mark.parametrize("operator_first", [True, False])
def test_a_bonds_link_that_both_the_operator_and_the_agent_report_is_lost_once(operator_first):
    document = racks(2, 2, nics=1)
    document["links"] += [
        {"id": f"{host}-twin", "a": host, "a_port": "n0", "b": f"leaf-{host[0]}", "gbps": 100}
        for host in ("a1", "b1")
    ]
    cluster = Looped(document)
    cluster.admit("job", 16, hosts=["a1", "b1"], gbps=12)
    if operator_first:
        cluster.set_link("a1-twin", 0)
    cluster.report_link("a1", "n0", 100)
    cluster.save()
    cluster.set_link("a1-twin", 0)
    assert cluster.rates("job") == [12.5], "and no ceiling falls on the way"
    assert cluster.events == []
    for _ in ("as it was changed", "as it is loaded"):
        planner = cluster.state.planner
        links = [planner.topology.link_index[link] for link in ("a1:n0-leaf-a", "a1-twin")]
        assert planner.capacity.link_gbps[links].tolist() == [100, 0], "and so for admission"
        cluster.state.rebuild()
    cluster.report_link("a1", "n0", 40)
    assert cluster.rates("job") == [5]
    cluster.report_link("a1", "n0", 0)
    assert cluster.governor.pace("job").throttle.code == "broken"


def test_a_preview_that_would_hold_up_the_loop_is_refused(pair, monkeypatch):
    monkeypatch.setattr(drain, "MAX_CUTS", 16)
    with pytest.raises(commands.Refusal, match="would change 17 NICs and cuts"):
        preview_drain(pair.governor.sharing, [], ["leaf-a"])


@pytest.mark.parametrize("old", [24, 0], ids=["same priority", "same service level"])
def test_a_new_lane_keeps_out_of_the_queue_of_another_tenants_old_one(old):
    cluster = Looped(racks(2, nics=1))
    part = {"hosts": ["a1", "a2"], "gpus_per_host": 4, "gbps": 5}
    cluster.do(lanes(old))
    cluster.admit("old", 8, **part)
    cluster.do(lanes(26, 34))
    assert cluster.admit("new", 8, tenant="b", **part).lane.dscp == 34
