import random

import pytest

from interlock_control import apply
from interlock_control.commands import Refusal, Release, Renew
from support.cluster import Cluster
from support.fabrics import racks


def test_by_priority_and_then_by_arrival():
    cluster = Cluster(racks(1))
    cluster.tenant("b", priority=6)
    cluster.admit("running", 8)
    cluster.queue("low", 8, tenant="b", priority=1)
    cluster.queue("first", 7)
    cluster.queue("second", 8)
    cluster.queue("third", 7)
    cluster.queue("high", 8, tenant="b")
    started = ["running"]
    for _ in range(5):
        cluster.release(started[-1])
        started += [job.id for job in cluster.state.live.values() if job.grant]
    assert started == ["running", "high", "first", "second", "third", "low"]


def test_a_job_cannot_outrank_its_tenant():
    cluster = Cluster(racks(1))
    with pytest.raises(Refusal, match="4 is above tenant a's, which is 3"):
        cluster.ask("job", 8, priority=4)
    cluster.admit("running", 8)
    cluster.queue("of-a", 8, priority=3)
    cluster.queue("of-b", 8, tenant="b")
    cluster.tenant("a", priority=0)
    cluster.release("running")
    assert cluster.states("of-a", "of-b") == ["queued", "admitted"]


def test_a_newcomer_does_not_get_what_was_released_an_instant_before():
    cluster = Cluster(racks(1))
    cluster.admit("running", 8)
    cluster.queue("waiting", 8)
    apply(cluster.state, Release("running"), cluster.now)
    assert cluster.queue("newcomer", 8).code == "gpus"


def test_later_jobs_pass_until_the_first_has_waited_long_enough():
    cluster = Cluster(racks(3, 1), patience_s=100)
    cluster.admit("running", 8, hosts=["a1"])
    cluster.queue("large", 24, within="rack")
    cluster.sleep(99)
    cluster.admit("passes", 8, candidates=["a2"])
    cluster.sleep(1)
    assert cluster.admit("elsewhere", 8).hosts == ("b1",)
    reason = cluster.queue("late", 8, tenant="b")
    assert (reason.code, reason.ahead_for(None), reason.ahead_for("b")) == ("behind", "large", None)
    assert "large" not in reason.message("b")
    assert cluster.ask("asks", 8, queue=False).reason.code == "behind"
    cluster.release("running")
    cluster.release("passes")
    assert cluster.states("large", "late") == ["admitted", "queued"]


def test_bandwidth_is_kept_for_the_first_too():
    cluster = Cluster(racks(4, 4), patience_s=100)
    cluster.admit("running", 16, hosts=["a1", "b1"], gbps=50)
    cluster.queue("first", 16, hosts=["a2", "b2"], gbps=100)
    cluster.sleep(100)
    assert cluster.queue("crosses", 16, hosts=["a3", "b3"], gbps=10).code == "behind"
    cluster.admit("stays-inside", 16, hosts=["a3", "a4"])
    cluster.release("first")
    assert cluster.reason("crosses").code == "gpus"


def test_what_is_kept_moves_off_hosts_whose_jobs_never_end():
    cluster = Cluster(racks(5), patience_s=1)
    for number in range(1, 6):
        cluster.admit(f"on-a{number}", 8, hosts=[f"a{number}"])
    cluster.queue("large", 24)
    cluster.queue("small", 8)
    cluster.sleep(1)
    for number in (5, 4, 3):
        cluster.release(f"on-a{number}")
    assert cluster.states("large", "small") == ["admitted", "queued"]


@pytest.mark.parametrize("blocker", ["quota", "hold", "fault"])
def test_a_job_blocked_by_quota_a_hold_or_a_fault_keeps_nobody_waiting(blocker):
    cluster = Cluster(racks(2), patience_s=1)
    if blocker == "quota":
        cluster.tenant("a", max_gpus=8)
    elif blocker == "hold":
        cluster.hold("a1")
    else:
        cluster.set_link("a1:n0-leaf-a", 0)
    cluster.queue("blocked", 16, gbps=10)
    cluster.sleep(1e6)
    cluster.admit("later", 8)


@pytest.mark.parametrize("rivals", ["equal", "higher priority", "own quota"])
@pytest.mark.parametrize("seed", range(3))
def test_no_job_starves_under_an_endless_stream_of_small_ones(seed, rivals):
    rng = random.Random(seed)
    cluster = Cluster(racks(2, 2, 2), patience_s=50, promote_after_s=200)
    cluster.tenant("b", priority=7 if rivals == "higher priority" else 3)
    cluster.tenant("a", max_gpus=40 if rivals == "own quota" else None)
    ends = {}
    for second in range(400):
        if second == 20:
            cluster.queue("large", 40)
        if len(cluster.state.live) < 40:
            cluster.ask(f"j{second}", rng.choice([2, 8, 16]), "a" if rivals == "own quota" else "b")
        for job in list(cluster.state.live.values()):
            if job.grant and ends.setdefault(job.id, second + rng.randint(5, 30)) <= second:
                cluster.release(job.id)
        cluster.sleep(1)
    job = cluster.job("large")
    overdue = job.submitted_at + (50 if rivals == "equal" else 200)
    first_in_line = max(cluster.job(f"j{second}").admitted_at for second in range(20))
    assert job.admitted_at <= max(overdue, first_in_line) + 31


def test_quota_is_kept_along_with_hosts():
    cluster = Cluster(racks(2, 1), patience_s=1)
    cluster.tenant("a", max_gpus=16)
    cluster.admit("rival", 8, tenant="b", hosts=["a1"])
    cluster.queue("first", 16, within="rack")
    cluster.sleep(1)
    assert cluster.queue("later", 8).code == "behind"
    cluster.tenant("a", max_gpus=24)
    assert cluster.job("later").grant.hosts == ("b1",)


def test_a_job_that_would_start_slow_has_its_whole_guarantee_kept():
    cluster = Cluster(racks(1, 4, 4), patience_s=1)
    cluster.set_link("leaf-a-spine", 100)
    cluster.admit("rival", 16, hosts=["b2", "c2"], gbps=20)
    assert cluster.queue("first", 16, hosts=["a1", "b1"]).shortfall.holders[0].job == "rival"
    cluster.sleep(1)
    assert cluster.queue("next-rival", 16, hosts=["b3", "c3"], gbps=20).code == "behind"
    cluster.release("rival")
    assert cluster.job("first").grant.gbps == 12.5


def test_quota():
    cluster = Cluster(racks(4))
    cluster.tenant("a", max_gpus=12)
    cluster.admit("first", 8)
    assert cluster.queue("second", 8).message("a") == "needs 8 GPUs, and tenant a uses 8 of its 12"
    cluster.admit("small", 4)
    cluster.admit("adopted", 8, hosts=["a4"], adopt=True)
    cluster.tenant("a", max_gpus=28)
    assert cluster.states("second") == ["admitted"]


def test_the_reason_gives_the_figures_and_hides_other_tenants_jobs():
    cluster = Cluster(racks(3, 3))
    cluster.admit("own", 16, hosts=["a1", "b1"], gbps=20)
    cluster.admit("secret", 16, tenant="b", hosts=["a2", "b2"], gbps=50)
    reason = cluster.queue("job", 16, gbps=40)
    told = (
        "needs 320 Gbit/s on the uplinks of rack leaf-a (leaf-a-spine), where 240 of 800 is free; "
        "{}. It could start now with gbps=30, rather than 40"
    )
    assert reason.message(None) == told.format("secret holds 400, own holds 160")
    assert reason.message("a") == told.format("own holds 160, other tenants hold 400")


def test_a_reason_follows_later_admissions():
    cluster = Cluster(racks(3))
    cluster.admit("first", 8)
    assert cluster.queue("large", 24).summary.endswith("finds 2")
    cluster.admit("second", 8)
    cluster.sleep(5)
    assert cluster.reason("large").summary.endswith("finds 1")


def test_new_candidates_keep_the_place_in_the_queue():
    cluster = Cluster(racks(2))
    cluster.admit("on-a1", 8, hosts=["a1"])
    cluster.admit("on-a2", 8, hosts=["a2"])
    cluster.queue("early", 8, candidates=["a1"])
    cluster.queue("late", 8, candidates=["a2"])
    cluster.do(Renew("early", frozenset(["a2"])))
    cluster.release("on-a2")
    assert cluster.states("early", "late") == ["admitted", "queued"]
    assert not cluster.ask("early", 8, candidates=["a1"]).created
