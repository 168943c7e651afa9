"""The contract's arithmetic, on cases that can be checked by hand."""

import pytest

from support.cluster import Cluster
from support.fabrics import racks, with_hosts


def dims(**sizes):
    return [{"name": name, "size": size} for name, size in sizes.items()]


def uplinks(document, hosts, gpus_each=8, **fields):
    cluster, hosts = Cluster(document), hosts.split()
    cluster.admit(
        "job", gpus_each * len(hosts), hosts=hosts, gpus_per_host=gpus_each, gbps=10, **fields
    )
    return list(cluster.booked_on_uplinks().values())


@pytest.mark.parametrize(
    ("hosts", "fields", "expected"),
    [
        ("a1 a2 a3", {}, []),
        ("a1 a2 b1 b2", {}, [80, 80]),
        ("a1 b1 a2 b2", {}, [160, 160]),
        ("a1 b1 b2 c1", {"profile": "point_to_point"}, [40, 80, 40]),
        ("a1 a2 b1 b2 b3", {"profile": "all_to_all"}, [80 * 2 * 3 / 4] * 2),
        ("a1 b1 b2 c1", {"profile": "sparse"}, [80, 80 * 2 * 2 / 3, 80]),
        # Eight rings of two hosts stay in their racks, and sixteen chains cross at half rate.
        ("a1 a2 b1 b2", {"parallelism": dims(tp=8, dp=2, pp=2)}, [80, 80]),
        ("a1 b1 a2 b2", {"parallelism": dims(tp=8, dp=2, pp=2)}, [160, 160]),
        (
            "a1 a2 b1 b2",
            {"parallelism": [*dims(dp=16), {"name": "pp", "size": 2, "weight": 0}]},
            [],
        ),
        ("a1 b1", {"parallelism": [{"name": "dp", "size": 16, "weight": 0.5}]}, [40, 40]),
        ("a1 b1", {"parallelism": [{"name": "dp", "size": 16, "pattern": "chain"}]}, [40, 40]),
        (
            "a1 a2 b1 b2",
            {"parallelism": [*dims(tp=8, dp=4), {"name": "ep", "size": 4, "stride": 8}]},
            [80 * 2 * 2 / 3] * 2,
        ),
        # Groups of 6 over hosts of 8 have 2 and 4 GPUs on the two sides: g is 4.
        (
            "a1 b1 b2",
            {"parallelism": [*dims(tp=6), {"name": "dp", "size": 4, "weight": 0}]},
            [40, 40],
        ),
    ],
)
def test_load_on_the_racks_uplinks(hosts, fields, expected):
    assert uplinks(racks(3, 3, 3), hosts, **fields) == pytest.approx(expected)


def test_each_rail_carries_its_nics_share():
    assert uplinks(racks(1, 1, rails=4), "a1 b1") == [20] * 8


def test_a_job_on_part_of_a_host_loads_only_the_nics_of_its_gpus():
    cluster = Cluster(racks(1, 1, nics=4, rails=4))
    cluster.admit("first", 2, hosts=["a1"])
    grant = cluster.admit("job", 4, gpus_per_host=2, gbps=10)
    assert grant.gpu_indices == ((2, 3), (2, 3))
    assert cluster.booked() == {
        "NIC n1 of a1": 20,
        "NIC n1 of b1": 20,
        "uplinks of rack leaf-a0, rail n1": 20,
        "uplinks of rack leaf-b0, rail n1": 20,
    }


def test_a_nic_that_two_jobs_share_is_a_cut():
    cluster = Cluster(racks(2, nics=1))
    cluster.admit("first", 8, gpus_per_host=4, gbps=20)
    shortfall = cluster.queue("second", 8, gpus_per_host=4, gbps=10).shortfall
    assert (shortfall.cut, shortfall.free_gbps, shortfall.start_gbps) == ("NIC n0 of a1", 20, 5)


def test_an_nvlink_domain_is_one_large_host():
    document = with_hosts(racks(2, 2), "a1 a2", nvlink_domain="x")
    with_hosts(document, "b1 b2", nvlink_domain="y")
    assert uplinks(document, "a1 a2") == []
    assert uplinks(document, "a1 b1 a2 b2") == [160, 160]


def test_usable_fraction_lowers_uplinks_but_not_nics():
    cluster = Cluster(racks(3, 1) | {"usable_fraction": 0.5})
    cluster.admit("inside", 16, hosts=["a1", "a2"], gbps=100)
    cluster.admit("across", 16, gbps=50)
    assert cluster.state.planner.capacity.cut_gbps[-1] == 400


@pytest.mark.parametrize(
    ("hosts", "fields", "f", "slowdown", "alone"),
    [
        ("a1 a2", {}, 0.3, 0.04, 100),
        ("a1 a2", {"profile": "point_to_point"}, 0.1, 0.04, 100),
        ("a1 a2", {"profile": "all_to_all"}, 0.4, 0.04, 100),
        ("a1 a2", {"profile": "sparse"}, 0.01, 0.04, 100),
        ("a1 a2", {"parallelism": dims(ep=16)}, 0.3, 0.04, 100),
        ("a1 b1", {}, 0.3, 0.04, 25),
        ("a1 b1", {"comm_fraction": 1, "max_slowdown": 1}, 1, 1, 25),
        ("a1 b1", {"max_slowdown": 0}, 0.3, 0, 25),
    ],
)
def test_the_default_guarantee_costs_just_the_slowdown_allowed(hosts, fields, f, slowdown, alone):
    gbps = Cluster(racks(2, 2, uplink=200)).admit("job", 16, hosts=hosts.split(), **fields).gbps
    assert 1 - f + f * 100 / gbps == pytest.approx((1 + slowdown) * (1 - f + f * 100 / alone))
