import random

import pytest

from interlock_admission.placement import place
from interlock_admission.spares import SparePolicy
from interlock_control.commands import SetSpares
from interlock_control.state import State
from support.cluster import Cluster
from support.fabrics import racks


def draining(*durations, free=1, gpus=24):
    """One rack with a job on each busy host, and an overdue job, at the time 1."""
    cluster = Cluster(racks(len(durations) + free), patience_s=1)
    for number, duration_s in enumerate(durations, 1):
        cluster.admit(f"on-a{number}", 8, hosts=[f"a{number}"], duration_s=duration_s)
    cluster.queue("first", gpus)
    cluster.sleep(1)
    return cluster


def counting_searches(cluster):
    searches = []

    def counted(demand, pool, room):
        searches.append(demand)
        return place(demand, pool, room)

    cluster.state = State(cluster.state.records, cluster.state.rules, cluster.now, counted)
    cluster.sleep(0)
    return searches


def test_a_job_that_ends_in_time_may_use_what_is_kept():
    cluster = draining(900, 100, None, 60)
    assert cluster.reason("first").message("a").endswith("start by 1970-01-01 00:01:40 UTC")
    assert cluster.queue("endless", 8).code == "behind"
    assert "ends by 1970-01-01 00:01:40 UTC" in cluster.queue("long", 8, duration_s=100).message(
        "a"
    )
    assert cluster.admit("short", 8, duration_s=99).hosts == ("a5",)


@pytest.mark.parametrize("traffic", [{}, {"gbps": 5}])
def test_so_may_one_that_waits_behind_longer_ones(traffic):
    cluster = draining(100, 100, 50, free=0)
    for job_id, duration_s in (("long", 500), ("longer", 600), ("short", 10)):
        cluster.queue(job_id, 8, duration_s=duration_s, **(traffic if job_id == "long" else {}))
    cluster.release("on-a3")
    assert cluster.states("long", "longer", "short") == ["queued", "queued", "admitted"]


def test_hosts_that_the_first_will_not_need_are_not_left_idle():
    cluster = Cluster(racks(6), patience_s=1)
    cluster.admit("running", 24, hosts=["a4", "a5", "a6"], duration_s=100)
    cluster.queue("first", 32)
    cluster.sleep(1)
    for _ in range(2):
        assert cluster.ask("asks", 16, dry_run=True).job.grant
    cluster.admit("endless", 16)
    assert cluster.queue("one-too-many", 8).code == "behind"
    cluster.release("running")
    assert cluster.states("first") == ["admitted"]


def test_bandwidth_has_its_time_too():
    cluster = Cluster(racks(5, 5), patience_s=1)
    cluster.admit("early", 16, hosts=["a1", "b1"], gbps=10, duration_s=50)
    cluster.admit("late", 16, hosts=["a2", "b2"], gbps=50, duration_s=200)
    cluster.queue("first", 16, hosts=["a3", "b3"], gbps=80)
    cluster.sleep(1)
    assert cluster.reason("first").starts_at == 200
    assert cluster.queue("heavy", 16, hosts=["a4", "b4"], gbps=21).code == "behind"
    cluster.admit("leaves-enough", 16, hosts=["a4", "b4"], gbps=20)
    cluster.admit("short", 16, hosts=["a5", "b5"], gbps=20, duration_s=100)


def test_an_early_end_brings_the_start_forward():
    cluster = draining(900, 100, 60)
    cluster.release("on-a1")
    assert cluster.reason("first").starts_at == 60


def test_an_overrun_ends_the_backfill_and_keeps_the_hosts():
    cluster = draining(900, 100, 60)
    cluster.sleep(200)
    assert cluster.reason("first").starts_at is None
    assert cluster.queue("short", 8, duration_s=1).code == "behind"
    cluster.release("on-a1")
    cluster.release("on-a2")
    assert cluster.states("first", "short") == ["admitted", "queued"]


def test_a_job_does_not_wait_for_a_long_run_while_undeclared_jobs_come_and_go():
    cluster = draining(1e7, None, gpus=16)
    assert cluster.queue("a-week", 8, duration_s=6e5).code == "behind"


@pytest.mark.parametrize("overrun", [1, 1.2, 30])
@pytest.mark.parametrize("seed", range(3))
def test_the_first_starts_by_its_time_or_once_the_overruns_end(seed, overrun):
    rng = random.Random(seed)
    cluster = Cluster(racks(3, 3, 2), patience_s=5)
    ends, lengths, promised = {}, {}, None
    for second in range(300):
        if second == 10:
            cluster.queue("large", 48, gbps=1)
        if len(cluster.state.live) < 14:
            length = lengths[f"j{second}"] = rng.randint(2, 30)
            cluster.ask(f"j{second}", rng.choice([2, 8, 16]), gbps=1, duration_s=length / overrun)
        cluster.sleep(1)
        for job in list(cluster.state.live.values()):
            if job.grant and job.admitted_at + lengths.get(job.id, 1e9) <= cluster.now:
                ends[job.id] = cluster.release(job.id)
        if second >= 10 and cluster.job("large").grant:
            break
        if second >= 10 and (starts_at := cluster.reason("large").starts_at):
            assert starts_at <= (promised or starts_at)
            promised = starts_at
    older = max(cluster.job(job).admitted_at for job in lengths if int(job[1:]) < 10)
    latest = promised if overrun == 1 else max(promised or 0, older, 15) + 31
    assert cluster.job("large").admitted_at <= latest


def test_a_review_searches_only_where_something_may_have_changed():
    cluster = Cluster(racks(4, 4), patience_s=1e6)
    cluster.admit("running", 16, hosts=["a1", "b1"], gbps=90)
    cluster.queue("crosses", 40, gbps=50)
    for number in range(20):
        cluster.queue(f"large{number}", 64, gbps=1 + number)
    searches = counting_searches(cluster)
    assert {demand.gpus for demand in searches} == {40}
    searches.clear()
    assert cluster.queue("same", 40, gbps=50).code == "bandwidth"
    cluster.state.review_soon(5)
    cluster.sleep(5)
    assert not searches


def test_a_review_that_runs_out_of_effort_is_carried_on_even_while_jobs_keep_ending():
    cluster = Cluster(racks(4, 4), patience_s=1e6)
    cluster.admit("stays", 16, hosts=["a1", "b1"], gbps=50)
    cluster.admit("goes", 16, hosts=["a2", "b2"], gbps=50)
    for number in range(60):
        cluster.queue(f"heavy{number}", 24, gbps=60 + number / 100)
    cluster.queue("light", 24, gbps=50, candidates=["a3", "a4", "b3"])
    cluster.hold("a2"), cluster.hold("b2")
    for _ in range(10):
        cluster.sleep(0.2)
    cluster.release("goes")
    assert cluster.states("light") == ["queued"]
    for _ in range(3):
        cluster.hold("b4"), cluster.lift("b4")
        cluster.state.review_soon()
        cluster.sleep(0.1)
    assert cluster.states("light") == ["admitted"]
    for _ in range(10):
        cluster.sleep(0.2)
    assert not cluster.state.needs_review(cluster.now + 1)


def test_a_job_whose_candidates_are_all_spares_gets_one():
    cluster = Cluster(racks(3))
    cluster.do(SetSpares(SparePolicy(1)))
    (spare,) = cluster.state.records.spares
    assert cluster.admit("job", 8, candidates=[spare]).hosts == (spare,)
    (spare,) = cluster.state.records.spares
    assert cluster.queue("has-a-choice", 8, candidates=[spare, *cluster.job("job").hosts])
