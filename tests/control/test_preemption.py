import random
from dataclasses import replace
from itertools import combinations

import pytest

from interlock_admission.demand import Demand
from interlock_admission.placement import place
from interlock_admission.queue import QueueRules
from interlock_admission.spares import SparePolicy
from interlock_admission.tenants import Tenant
from interlock_control import apply, settle
from interlock_control.commands import ReplaceHost, SetSpares, Submit
from interlock_control.records import Grant, Job, JobState, Records, Request, StoredFabric
from interlock_control.state import State
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology
from support.cluster import Cluster
from support.fabrics import racks

LOW = {"priority": 0, "preemptible": True, "gbps": 0.01}


def full(*sizes, **rules):
    """With a preemptible job, named after it, on each host."""
    cluster = Cluster(racks(*sizes), **rules)
    for host in cluster.state.planner.topology.hosts:
        cluster.admit(host.name, 8, hosts=[host.name], **LOW)
        cluster.sleep(1)
    return cluster


def told(cluster):
    return {job.id for job in cluster.state.live.values() if job.state == "preempting"}


def restart(cluster):
    cluster.state = State(cluster.state.records.copy(), cluster.state.rules, cluster.now)
    cluster.sleep(0)


def test_one_rack_is_cleared_with_the_fewest_victims():
    cluster = Cluster(racks(4, 4, 4))
    for hosts in ("a1", "a2", "a3", "a4", "b1 b2 b3", "b4", "c1 c2", "c3", "c4"):
        cluster.admit(hosts[:2], 8 * len(hosts.split()), hosts=hosts.split(), **LOW)
    cluster.queue("high", 32, within="rack")
    assert told(cluster) == {"b1", "b4"}
    assert "being preempted" in cluster.reason("high").message("a")
    assert not cluster.state.planner.ledger.free_gpus.any()
    cluster.release("b1")
    assert cluster.queue("thief", 8, tenant="b", priority=0).code == "behind"
    cluster.release("b4")
    assert cluster.job("high").hosts == ("b1", "b2", "b3", "b4")
    assert not told(cluster)


def test_a_large_job_among_700_small_ones_is_decided_in_few_searches_and_many_steps():
    topology = Topology(generate(Clos(shape=(20, 100))))
    records = Records(StoredFabric(topology), tenants={"a": Tenant("a", 3)})
    names = [host.name for host in topology.hosts]
    for number in range(700):
        hosts = tuple(names.pop() for _ in range(3 if number < 600 else 2))
        request = Request(f"j{number}", "a", Demand(8 * len(hosts), gbps=1), 0, preemptible=True)
        grant = Grant(hosts, (tuple(range(8)),) * len(hosts), 1, 1)
        records.jobs[request.id] = Job(request, number, JobState.ADMITTED, 0, None, grant, 0)
    searches = []
    state = State(records, QueueRules(), 0, lambda *terms: searches.append(1) or place(*terms))
    apply(state, Submit(Request("large", "a", Demand(8 * 1024))), 1)
    assert not state.runners.notices
    steps = list(settle(state, 1))
    assert len(state.runners.notices) == 342
    assert len(searches) < 10 < len(steps)


def test_a_job_that_loses_hosts_evicts_for_all_of_them_or_for_none():
    cluster = Cluster(racks(4))
    cluster.admit("high", 16, hosts=["a1", "a2"])
    cluster.admit("firm", 8, hosts=["a3"], priority=0)
    cluster.admit("low", 8, **LOW)
    cluster.do(ReplaceHost("high", "a1", "a test"))
    assert told(cluster) == {"low"}
    assert cluster.job("high").hosts == ("a1", "a2")
    assert "no host" in cluster.job("high").replacements[0].reason
    cluster.do(ReplaceHost("high", "a2", "a test"))
    assert not told(cluster)
    cluster.release("firm")
    assert told(cluster) == {"low"}
    cluster.queue("newcomer", 8)
    cluster.release("low")
    assert set(cluster.job("high").hosts) == {"a3", "a4"}


def test_a_job_bound_to_a_rack_takes_no_spare_and_evicts_nobody_in_another():
    cluster = Cluster(racks(2, 2))
    cluster.admit("high", 16, within="rack", candidates=["a1", "a2", "b1", "b2"])
    cluster.admit("low", 8, **LOW)
    cluster.do(SetSpares(SparePolicy(1)))
    hosts = cluster.job("high").hosts
    cluster.do(ReplaceHost("high", hosts[0], "a test"))
    assert cluster.state.records.spares
    assert (cluster.job("high").hosts, told(cluster)) == (hosts, set())
    assert "within its rack" in cluster.job("high").replacements[0].reason


def test_nobody_is_preempted_by_an_equal_a_question_or_in_vain():
    cluster = full(2)
    cluster.queue("equal", 8, priority=0)
    cluster.queue("asks", 8, queue=False)
    cluster.queue("tries", 8, dry_run=True)
    cluster.hold("a1")
    cluster.queue("too-large", 16)
    cluster.tenant("b", max_gpus=4)
    cluster.queue("over-quota", 8, tenant="b")
    assert not told(cluster)


def test_victims_stay_if_the_preemptor_is_withdrawn_or_finds_room():
    cluster = full(4)
    cluster.queue("withdrawn", 16)
    assert told(cluster) == {"a3", "a4"}  # they have run for the least time
    cluster.release("withdrawn")
    assert not told(cluster)
    cluster.queue("high", 16)
    cluster.release("a1")
    assert told(cluster) == {"a4"}
    cluster.release("a2")
    assert (cluster.states("high"), told(cluster)) == (["admitted"], set())


@pytest.mark.parametrize("restarts", [False, True])
def test_what_is_freed_is_kept_even_from_spares_and_higher_priorities(restarts):
    cluster = full(3)
    cluster.queue("middle", 24, priority=1)
    cluster.do(SetSpares(SparePolicy(1)))
    cluster.queue("high", 8)
    for victim in ("a1", "a2", "a3"):
        assert victim in told(cluster)
        cluster.release(victim)
        if restarts:
            restart(cluster)
    assert cluster.states("middle", "high") == ["admitted", "queued"]


def test_one_victim_makes_way_for_two_if_it_frees_enough():
    cluster = Cluster(racks(3))
    cluster.admit("other", 8, priority=1, preemptible=True)
    cluster.admit("large", 16, **LOW)
    cluster.queue("first", 8)
    cluster.queue("second", 8)
    assert told(cluster) == {"large"}
    cluster.release("large")
    assert cluster.states("first", "second", "other") == ["admitted"] * 3


def test_a_victim_that_never_leaves_blocks_nobody_for_good():
    cluster = full(3, grace_s=100, patience_s=10)
    cluster.queue("high", 16)
    cluster.release("a3")
    cluster.queue("later", 8, priority=0)
    cluster.sleep(100)
    assert told(cluster) == {"a1", "a2"}
    assert cluster.states("later") == ["queued"]
    cluster.sleep(100)
    assert cluster.states("high", "later") == ["queued", "admitted"]
    cluster.release("high")
    assert not told(cluster)


def test_a_fault_on_the_cleared_hosts_moves_the_notice():
    cluster = full(2)
    cluster.queue("high", 8)
    cluster.hold("a2")
    assert told(cluster) == {"a1"}


def test_a_victim_past_its_grace_stays_once_its_preemptor_has_started():
    cluster = Cluster(racks(2), grace_s=10)
    cluster.admit("low", 8, **LOW)
    cluster.do(SetSpares(SparePolicy(1)))
    cluster.queue("high", 8)
    cluster.sleep(10)
    assert told(cluster) == {"low"}
    cluster.do(SetSpares(SparePolicy(0)))
    assert cluster.states("high", "low") == ["admitted", "admitted"]


def test_victims_stay_once_their_preemptor_is_told_to_leave_itself():
    cluster = Cluster(racks(3))
    cluster.admit("middle", 16, hosts=["a1", "a2"], priority=1, preemptible=True)
    cluster.admit("low", 8, **LOW)
    cluster.do(ReplaceHost("middle", "a1", "a test"))
    cluster.queue("high", 8, hosts=["a2"])
    cluster.sleep(1)
    assert told(cluster) == {"middle"}


def test_a_job_starts_at_once_if_the_choice_of_victims_finds_that_it_needs_none():
    def missing(demand, pool, room):
        """A search may miss a placement among bookings."""
        offer = place(demand, pool, room)
        return replace(offer, granted_gbps=None) if room.booked_gbps.any() else offer

    cluster = Cluster(racks(4))
    cluster.admit("low", 16, hosts=["a3", "a4"], **LOW)
    cluster.state = State(cluster.state.records, cluster.state.rules, 0, missing)
    cluster.queue("high", 16)
    assert cluster.states("high", "low") == ["admitted", "admitted"]


def least_harm(jobs, is_enough):
    """`jobs` has each one's priority and work."""
    sets = (one for size in range(len(jobs) + 1) for one in combinations(jobs, size))
    return min((harm(jobs, one) for one in sets if is_enough(set(one))), default=None)


def harm(jobs, chosen):
    priorities = [jobs[job][0] for job in chosen]
    work = sum(jobs[job][1] for job in chosen)
    return len(chosen), max(priorities, default=0), sum(priorities), work


@pytest.mark.parametrize("exact", [True, False])
def test_the_fewest_for_gpus_and_locality_against_brute_force(exact, monkeypatch):
    if not exact:
        monkeypatch.setattr("interlock_admission.victims.EXACT_AMONG", 0)
    preempted = 0
    for seed in range(25):
        rng, cluster, jobs = random.Random(seed), Cluster(racks(3, 4, 3)), {}
        for number in range(10):
            cluster.now, priority = number, rng.randint(0, 2)
            each, count = rng.choice([8, 4, 2] if exact else [8]), rng.randint(1, 3)
            names = rng.sample([host.name for host in cluster.state.planner.topology.hosts], 6)
            terms = LOW | {"priority": priority, "preemptible": rng.random() < 0.9, "queue": False}
            job = cluster.ask(
                f"j{number}", each * count, gpus_per_host=each, candidates=names, **terms
            ).job
            if job.grant and terms["preemptible"]:
                jobs[job.id] = priority, each * count * (10 - number)
        within = rng.choice(["rack", None])
        count, cluster.now = rng.randint(2, 4 if within else 8), 10

        def is_enough(gone, cluster=cluster, count=count, within=within):
            running = (job for job in cluster.state.live.values() if job.id not in gone)
            busy = {host for job in running for host in job.hosts}
            free = [h.name[0] for h in cluster.state.planner.topology.hosts if h.name not in busy]
            return (max(map(free.count, "abc")) if within else len(free)) >= count

        best = least_harm(jobs, is_enough)
        cluster.ask("high", 8 * count, gbps=0.01, within=within)
        found, compared = harm(jobs, told(cluster)), slice(4 if exact else 2)
        assert found[compared] == (best or (0, 0, 0, 0))[compared], seed
        preempted += bool(found[0])
        for victim in told(cluster):
            cluster.release(victim)
        assert (cluster.job("high").state == "admitted") == (best is not None)
    assert preempted > 10


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_the_fewest_for_bandwidth_against_brute_force(seed, exact, monkeypatch):
    if not exact:
        monkeypatch.setattr("interlock_admission.victims.EXACT_AMONG", 0)
    rng, cluster, jobs, rates = random.Random(seed), Cluster(racks(7, 7)), {}, {}
    for number in range(1, 7):
        job, priority = f"j{number}", rng.randint(0, 2)
        jobs[job], rates[job] = (priority, 0), rng.randint(8, 16)
        terms = {"priority": priority, "preemptible": True, "gbps": rates[job]}
        cluster.admit(job, 16, hosts=[f"a{number}", f"b{number}"], **terms)
    gbps = rng.randint(55, 90)
    best = least_harm(jobs, lambda gone: gbps + sum(rates[j] for j in jobs.keys() - gone) <= 100)
    assert cluster.queue("high", 16, hosts=["a7", "b7"], gbps=gbps).code == "bandwidth"
    compared = slice(4 if exact else 1)
    assert harm(jobs, told(cluster))[compared] == best[compared]
    for victim in told(cluster):
        cluster.release(victim)
    assert cluster.states("high") == ["admitted"]
