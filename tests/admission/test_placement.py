import random
from collections import Counter

import pytest

from interlock_control.commands import Refusal
from support.cluster import Cluster
from support.fabrics import racks, with_hosts


def per_rack(grant):
    return dict(Counter(host[0] for host in grant.hosts))


def nvlink_racks(*sizes, **options):
    document = racks(*sizes, **options)
    for host in document["hosts"]:
        host["nvlink_domain"] = host["name"][0]
    return document


@pytest.mark.parametrize("seed", range(10))
def test_a_job_goes_into_one_rack_whenever_one_has_room(seed):
    rng = random.Random(seed)
    document = racks(*(rng.randint(2, 12) for _ in range(7)), rails=2)
    cluster, running = Cluster(document), {}
    for number in range(150):
        if running and rng.random() < 0.45:
            cluster.release(job_id := rng.choice(list(running)))
            del running[job_id]
            continue
        count, each = rng.choice([1, 2, 2, 3, 5, 9]), rng.choice([8, 8, 4])
        used = Counter()
        for grant in running.values():
            used.update(dict.fromkeys(grant.hosts, len(grant.gpu_indices[0])))
        room = Counter(h["name"][0] for h in document["hosts"] if used[h["name"]] + each <= 8)
        traffic = {"profile": rng.choice(["collective", "all_to_all", "point_to_point"])}
        job = cluster.ask(
            f"j{number}", count * each, gpus_per_host=each, queue=False, **traffic
        ).job
        if max(room.values(), default=0) >= count:
            assert len(per_rack(job.grant)) == 1
        if job.grant:
            running[job.id] = job.grant


def test_small_jobs_fill_started_hosts_and_then_started_racks():
    cluster = Cluster(racks(2, 5))
    cluster.admit("first", 3, hosts=["b4"])
    assert cluster.admit("one", 1).gpu_indices == ((3,),)
    assert cluster.admit("four", 4).hosts == ("b4",)
    assert per_rack(cluster.admit("host", 8)) == {"b": 1}
    assert per_rack(cluster.admit("pair", 16)) == {"b": 2}


def test_a_part_of_a_host_is_an_aligned_block_where_one_is_free():
    cluster = Cluster(racks(1))
    cluster.admit("one", 1)
    assert cluster.admit("four", 4).gpu_indices == ((4, 5, 6, 7),)
    assert cluster.admit("three", 3).gpu_indices == ((1, 2, 3),)


def test_a_large_job_takes_the_fewest_racks_and_the_tightest_for_its_tail():
    assert per_rack(Cluster(racks(3, 6, 2, 4)).admit("job", 64)) == {"b": 6, "c": 2}


@pytest.mark.parametrize("rate", [{"gbps": 60}, {}])
def test_a_rack_whose_uplinks_are_booked_is_passed_over(rate):
    cluster = Cluster(racks(5, 1, 3, 3))
    cluster.admit("first", 16, hosts=["a1", "b1"], gbps=100)
    assert per_rack(cluster.admit("second", 48, **rate)) == {"c": 3, "d": 3}


def test_an_all_to_all_is_spread_when_packing_would_not_fit():
    cluster = Cluster(racks(4, 4, 4, 4))
    # Four hosts of eight in a rack would need 8 * 55 * 4 * 4 / 7, which is over 800; two need 754.
    grant = cluster.admit("job", 64, profile="all_to_all", gbps=55)
    assert per_rack(grant) == {"a": 2, "b": 2, "c": 2, "d": 2}


def test_ranks_are_ordered_so_that_the_lightest_dimension_crosses_the_racks():
    cluster = Cluster(racks(8, 8, 8, 8))
    grid = [{"name": "tp", "size": 8}, {"name": "dp", "size": 8}, {"name": "pp", "size": 4}]
    grant = cluster.admit("job", 256, parallelism=grid, gbps=25)
    assert "".join(host[0] for host in grant.hosts) == "aabbccdd" * 4
    assert list(cluster.booked_on_uplinks().values()) == [800] * 4


def test_groups_are_kept_whole_even_if_that_leaves_hosts_over():
    grid = [{"name": "ep", "size": 32}, {"name": "dp", "size": 3, "weight": 0.1}]
    grant = Cluster(racks(6, 6, 6)).admit("job", 96, parallelism=grid)
    assert per_rack(grant) == {"a": 4, "b": 4, "c": 4}


def test_groups_get_racks_of_their_own_when_sharing_one_would_not_fit():
    grid = [{"name": "tp", "size": 8}, {"name": "dp", "size": 3}, {"name": "pp", "size": 2}]
    hosts = Cluster(racks(2, 2, 2, 2, uplink=200)).admit("job", 48, parallelism=grid, gbps=22).hosts
    assert not {host[0] for host in hosts[:3]} & {host[0] for host in hosts[3:]}


@pytest.mark.parametrize(("nic_gbps", "expected"), [(80, {"a": 4}), (10, {"a": 3, "b": 1})])
def test_a_slow_nic_in_one_rack_is_weighed_against_thin_uplinks(nic_gbps, expected):
    cluster = Cluster(racks(4, 3, uplink=200))
    cluster.set_link("a1:n0-leaf-a", nic_gbps)
    assert per_rack(cluster.admit("job", 32)) == expected


def test_a_chain_has_the_thin_racks_at_its_ends():
    cluster = Cluster(racks(1, 1, 1, 1, uplink=[800, 400, 400, 800]))
    hosts = cluster.admit("job", 32, profile="point_to_point", gbps=100).hosts
    assert {hosts[0], hosts[-1]} == {"b1", "c1"}


def test_given_hosts_keep_their_order_unless_it_may_be_changed():
    cluster, zigzag = Cluster(racks(2, 2)), ["a1", "b1", "a2", "b2"]
    assert list(cluster.admit("kept", 32, hosts=zigzag, gbps=50, dry_run=True).hosts) == zigzag
    with pytest.raises(Refusal, match=r"it would fit with gbps=50$"):
        cluster.ask("too-fast", 32, hosts=zigzag, gbps=100)
    reordered = cluster.admit("job", 32, hosts=zigzag, gbps=100, reorder=True)
    assert reordered.hosts == ("a1", "a2", "b1", "b2")


def test_a_host_with_a_weak_nic_is_left_to_jobs_that_do_not_need_it():
    cluster = Cluster(racks(3))
    cluster.set_link("a1:n5-leaf-a", 0)
    assert cluster.admit("pair", 16).hosts == ("a2", "a3")
    assert cluster.admit("single", 8).hosts == ("a1",)


def test_one_rack_is_used_even_if_its_nics_are_shared_or_unequal():
    document = racks(2, 1, 1)
    document["links"] = [
        one for one in document["links"] if one["a"] not in ("a1", "a2") or one["a_port"] < "n2"
    ]
    assert per_rack(Cluster(document).admit("job", 2, gpus_per_host=1, gbps=100)) == {"a": 2}

    document = racks(2, 1)
    for one in document["links"]:
        one["gbps"] /= 2 if one["a"] == "a2" else 1
    cluster = Cluster(document)
    cluster.set_link("a1:n0-leaf-a", 60)
    assert per_rack(cluster.admit("job", 16)) == {"a": 2}


@pytest.mark.parametrize("sizes", [(4,), (3, 1)])
def test_a_chain_has_its_weak_hosts_at_its_ends(sizes):
    cluster = Cluster(racks(*sizes))
    for host in ("a2", "a3"):
        cluster.set_link(f"{host}:n0-leaf-a", 50)
    hosts = cluster.admit("job", 32, profile="point_to_point", gbps=80).hosts
    assert {hosts[0], hosts[-1]} == {"a2", "a3"}


def test_part_hosts_move_to_the_rails_that_have_room():
    cluster = Cluster(racks(2, 2, rails=8, uplink=100))
    cluster.admit("first", 8, hosts=["a1", "b1"], gpus_per_host=4, gbps=100)
    second = cluster.admit("second", 8, hosts=["a2", "b2"], gpus_per_host=4, gbps=100)
    assert second.gpu_indices == ((4, 5, 6, 7),) * 2


def test_a_job_stays_on_one_gpu_type_and_can_choose_it():
    document = with_hosts(racks(3, 2), "a1 b1 b2", gpu_type="H100")
    with_hosts(document, "a2 a3", gpu_type="A100")
    with_hosts(document, "b2", labels={"disk": "ssd"})
    cluster = Cluster(document)

    def hosts(gpus, **fields):
        return sorted(cluster.admit("job", gpus, dry_run=True, **fields).hosts)

    assert hosts(24) == ["a1", "b1", "b2"]
    assert hosts(16, gpu_type="h100") == ["b1", "b2"]
    assert hosts(16, selector={"gpu_type": "A100"}) == ["a2", "a3"]
    assert hosts(8, selector={"disk": "ssd"}) == ["b2"]
    with pytest.raises(Refusal, match="4 hosts of one type"):
        hosts(32)
    with pytest.raises(Refusal, match="one GPU type, and these are A100, H100"):
        hosts(16, hosts=["a1", "a2"])


def test_hosts_of_two_sizes():
    cluster = Cluster(with_hosts(racks(1, 3), "b1 b2 b3", gpus=4))
    assert cluster.admit("mixed", 12, hosts=["b1", "a1"], dry_run=True).gpu_indices[0] == (
        0,
        1,
        2,
        3,
    )
    assert cluster.admit("one-host", 8).hosts == ("a1",)
    assert cluster.admit("two-hosts", 8).hosts == ("b1", "b2")


def test_a_job_stays_inside_an_nvlink_domain_if_it_can_and_then_needs_no_nic():
    document = with_hosts(racks(5), "a3 a4 a5", nvlink_domain="x")
    cluster = Cluster(document)
    cluster.set_link("a4:n0-leaf-a", 0)
    assert cluster.admit("job", 24).hosts == ("a3", "a4", "a5")
    assert cluster.booked() == {}


@pytest.mark.parametrize(("hosts", "shares"), [(20, [10, 10]), (19, [10, 9]), (32, [16, 16])])
def test_a_job_is_shared_evenly_between_nvlink_domains(hosts, shares):
    grant = Cluster(nvlink_racks(18, 18, 18, uplink=14_400)).admit("job", 8 * hosts)
    assert list(per_rack(grant).values()) == shares


def test_a_job_takes_less_of_each_nvlink_domain_when_the_uplinks_are_thin():
    grant = Cluster(nvlink_racks(4, 4, 4, 4, uplink=1600)).admit("job", 64, gbps=100)
    assert list(per_rack(grant).values()) == [2, 2, 2, 2]


def test_no_job_spans_two_top_domains():
    document = racks(2, 2)
    document["links"] = [one for one in document["links"] if one["b"] != "spine"]
    cluster = Cluster(document)
    with pytest.raises(Refusal, match="no rack has over 2"):
        cluster.ask("large", 24)
    with pytest.raises(Refusal, match="no switch joins two"):
        cluster.ask("pinned", 16, hosts=["a1", "b1"], adopt=True)
    cluster.admit("a", 8, hosts=["a1"])
    cluster.admit("b", 8, hosts=["b1"])
    assert cluster.queue("pair", 16).code == "locality"


@pytest.mark.parametrize(
    ("gpus", "fields", "field", "message"),
    [
        (40, {}, "gpus", "needs 5 hosts"),
        (12, {}, "gpus", "neither fit on one host nor fill whole hosts of 8"),
        (32, {"gpus_per_host": 16}, "gpus_per_host", "the largest host has 8"),
        (24, {"within": "rack"}, "within", "no rack has over 2"),
        (8, {"within": "row"}, "within", "no level 'row'; its levels are rack, zone"),
        (16, {"gbps": 101}, "gbps", "on the NIC n0 of a1, where there is 100"),
        (24, {"gbps": 60}, "gbps", "it would fit with gbps=50"),
        (8, {"gpu_type": "B200"}, "gpu_type", "no host has 'B200' GPUs"),
        (8, {"selector": {"x": "y"}}, "selector", "'x=y'"),
        (16, {"candidates": ["a1"]}, "gpus", "its candidates have 1"),
        (8, {"candidates": ["a1", "zz"]}, "candidates", "no host 'zz'"),
        (8, {"hosts": ["A1.cluster.local"]}, "hosts", "did you mean 'a1'?"),
        (16, {"hosts": ["a1", "a1"]}, "hosts", "a1 is listed twice"),
        (8, {"hosts": ["a1", "a2"]}, "hosts", "come to 16 GPUs, but gpus is 8"),
        (16, {"hosts": ["a1"]}, "hosts", "a1 has 8 GPUs, not 16"),
        (16, {"hosts": ["a1", "b1"], "within": "rack"}, "hosts", "not in one rack"),
    ],
)
@pytest.mark.parametrize("full", [False, True])
def test_what_could_never_run_is_refused_and_not_queued(gpus, fields, field, message, full):
    cluster = Cluster(racks(2, 2, uplink=400))
    if full:
        cluster.admit("everything", 32)
        cluster.tenant("a", max_gpus=32)
    with pytest.raises(Refusal) as refusal:
        cluster.ask("job", gpus, **fields)
    assert (refusal.value.why, refusal.value.field) == ("unsatisfiable", field)
    assert message in str(refusal.value)
    assert "job" not in cluster.state.records.jobs
