import random

import numpy as np
import pytest

from interlock_topology.capacity import Capacity
from interlock_topology.generate import PRESETS, Clos, generate
from interlock_topology.lint import lint
from interlock_topology.topology import RACK, Topology
from support.cluster import Cluster, by_links
from support.fabrics import link, racks, random_fabric, topology_of, with_hosts
from support.oracle import Oracle


def members(topology, level=RACK):
    return [
        " ".join(topology.hosts[host].name for host in topology.domain_hosts(level, domain))
        for domain in range(topology.domain_count(level))
    ]


def uplink_cuts(topology):
    return topology.nominal_gbps[topology.cuts.level > 0].tolist()


def recable(document, link_id, switch):
    next(one for one in document["links"] if one["id"] == link_id)["b"] = switch
    return document


@pytest.mark.parametrize("seed", range(40))
def test_domains_and_capacities_match_the_oracle(seed):
    rng = random.Random(seed)
    document = random_fabric(rng)
    oracle, topology = Oracle(document), topology_of(document)
    for level in range(1, 4):
        expected = {oracle.domain(host, level) for host in oracle.hosts}
        assert {frozenset(names.split()) for names in members(topology, level)} == expected

    rates = {name: rng.choice([0, 10]) for name in rng.sample(list(oracle.links), 5)}
    at_once, one_by_one = Capacity(topology, rates), Capacity(topology, {})
    for name, gbps in rates.items():
        one_by_one.set_links({topology.link_index[name]: gbps})
    cuts = {
        oracle.cut(host, nic, level)
        for host in oracle.hosts
        for nic in oracle.nics[host]
        for level in range(3)
    }
    found = by_links(topology, range(len(topology.cuts)), at_once.cut_gbps)
    assert found == pytest.approx({cut: oracle.capacity(cut, rates) for cut in cuts})
    assert np.array_equal(one_by_one.cut_gbps, at_once.cut_gbps)
    assert np.array_equal(one_by_one.host_health, at_once.host_health)


def test_the_order_of_the_file_does_not_matter():
    document = racks(11, 2, rails=2)
    backwards = {k: v[::-1] if isinstance(v, list) else v for k, v in document.items()}
    assert members(topology_of(backwards)) == ["a1 a2 a3 a4 a5 a6 a7 a8 a9 a10 a11", "b1 b2"]


@pytest.mark.parametrize("size", [2, 3, 16])
@pytest.mark.parametrize(("nics", "rails"), [(2, 1), (2, 2), (8, 1), (8, 8)])
def test_a_cable_in_the_wrong_rack_is_a_warning_and_merges_nothing(size, nics, rails):
    rail = "1" if rails > 1 else ""
    clean = topology_of(racks(size, size, nics=nics, rails=rails))
    document = recable(
        racks(size, size, nics=nics, rails=rails), f"a1:n1-leaf-a{rail}", f"leaf-b{rail}"
    )
    topology = topology_of(document)
    assert members(topology) == members(clean)
    assert uplink_cuts(topology) == uplink_cuts(clean)
    (warning,) = lint(topology)
    assert f"stray cable a1:n1-leaf-a{rail}" in warning
    cluster = Cluster(document)
    cluster.admit("job", 16, hosts=["a1", "b2"], gbps=10)
    assert list(cluster.booked_on_uplinks().values()) == [80 / rails] * 2 * rails


def test_two_swapped_cables_are_both_named():
    document = recable(racks(4, 4, rails=8), "a1:n3-leaf-a3", "leaf-b3")
    topology = topology_of(recable(document, "b2:n3-leaf-b3", "leaf-a3"))
    assert members(topology) == ["a1 a2 a3 a4", "b1 b2 b3 b4"]
    assert [warning.split()[2] for warning in lint(topology)] == [
        "a1:n3-leaf-a3:",
        "b2:n3-leaf-b3:",
    ]


@pytest.mark.parametrize("extra", [link("leaf-a", "leaf-b", 100), link("a1", "leaf-b", 100, "n9")])
def test_an_extra_cable_between_racks_merges_nothing(extra):
    document = racks(2, 2, nics=1)
    document["links"].append(extra)
    topology = topology_of(document)
    assert members(topology) == ["a1 a2", "b1 b2"]
    assert uplink_cuts(topology) == [800, 800]
    assert extra["id"] in lint(topology)[0]


def test_an_uplink_in_the_wrong_zone_merges_nothing():
    fabric = generate(Clos(shape=(4, 4, 2)))
    uplink = fabric.links.ids.index("leaf1-r0--spine1-r0")
    spine = [switch.name for switch in fabric.switches].index("spine2-r0")
    fabric.links.b[uplink] = len(fabric.hosts) + spine
    topology = Topology(fabric)
    assert topology.domain_count(2) == 2
    assert topology.nominal_gbps[topology.rails[RACK].cuts][:2].tolist() == [1200, 1600]
    assert "different zones" in lint(topology)[0]


def test_overlapping_racks_are_a_design_and_not_strays():
    document = racks(2, 2, 2, 2, nics=1)
    for host in document["hosts"]:
        following = "bcda"["abcd".index(host["name"][0])]
        document["links"].append(link(host["name"], f"leaf-{following}", 100, "n1"))
    topology = topology_of(document)
    assert (topology.domain_count(RACK), lint(topology)) == (1, [])


def test_uplinks_that_are_the_only_way_between_two_pods_are_no_strays():
    document = racks(*[1] * 11, nics=1)
    document["switches"] += [{"name": f"{pod}{n}", "tier": 2} for pod in "pq" for n in range(3)]
    for index, rack in enumerate("abcdefghijk"):
        document["links"] += [link(f"leaf-{rack}", f"{'pq'[index > 7]}{n}", 1) for n in range(3)]
    document["links"] = [one for one in document["links"] if one["b"] != "spine"]
    document["links"] += [link(f"leaf-{rack}", "p0", 1) for rack in "ijk"]
    topology = topology_of(document)
    assert (topology.domain_count(2), lint(topology)) == (1, [])


def test_a_host_with_no_clear_home_has_no_strays():
    document = racks(7, *[8] * 7, nics=1)
    document["hosts"].append({"name": "wide", "gpus": 8})
    document["links"] += [link("wide", f"leaf-{rack}", 100, f"n{rack}") for rack in "abcdefgh"]
    assert topology_of(document).domain_count(RACK) == 1


def test_a_service_host_joins_nothing():
    document = racks(2, 2)
    document["hosts"].append({"name": "login", "gpus": 0})
    document["links"] += [link("login", "leaf-a", 100, "n0"), link("login", "leaf-b", 100, "n1")]
    assert members(topology_of(document)) == ["a1 a2", "b1 b2"]


def test_one_nvlink_domain_of_eleven_in_two_racks_is_named_and_the_rest_are_usable():
    document = racks(*[2] * 12)
    for rack in "abcdefghij":
        with_hosts(document, f"{rack}1 {rack}2", nvlink_domain=f"nvl-{rack}")
    with_hosts(document, "k1 k2 l1", nvlink_domain="nvl-torn")
    (warning,) = lint(topology_of(document))
    assert "NVLink domain nvl-torn has hosts in 2 racks (leaf-k, leaf-l)" in warning
    cluster = Cluster(document)
    for rack in "abcdefghij":
        cluster.admit(rack, 16, hosts=[f"{rack}1", f"{rack}2"])
    assert cluster.booked() == {}
    cluster.admit("torn", 16, hosts=["k1", "l1"], gbps=10)
    assert cluster.booked_on_uplinks() == {"leaf-k": 80, "leaf-l": 80}


def test_parts_that_cannot_reach_each_other_are_warned_of():
    document = racks(2, 2, 1, rails=2)
    cut_off = ("leaf-a1-spine", "leaf-b0-spine", "leaf-b1-spine")
    document["links"] = [one for one in document["links"] if one["id"] not in cut_off]
    document["hosts"].append({"name": "z1", "gpus": 8})
    lonely, parts, rails = lint(topology_of(document))
    assert lonely.endswith(": z1")
    assert "3 zones" in parts
    assert rails.endswith(": uplinks of rack leaf-a0, rail n1")


@pytest.mark.parametrize(
    ("preset", "gpus", "domains", "ratios"),
    [
        ("small", 128, [4, 1], [4]),
        ("pod-1k", 1024, [4, 1], [1]),
        ("clos-24k", 24_576, [96, 8, 1], [1, 7]),
        ("campus-131k", 131_072, [512, 32, 4, 1], [1, 7, 7 * 2.8]),
    ],
)
def test_presets(preset, gpus, domains, ratios):
    topology = Topology(generate(PRESETS[preset]))
    assert topology.gpus.sum() == gpus
    assert [topology.domain_count(level) for level in range(1, topology.top + 1)] == domains
    leaving = np.bincount(topology.cuts.level, topology.nominal_gbps)
    assert leaving[0] / leaving[1:] == pytest.approx(ratios, rel=0.01)
    assert np.count_nonzero(topology.cuts.level == RACK) == 8 * domains[0]
    assert lint(topology) == []


@pytest.mark.parametrize("seed", range(30))
def test_any_generated_shape_has_its_domains(seed):
    rng = random.Random(seed)
    shape = tuple(rng.randint(1, 5) for _ in range(rng.randint(1, 5)))
    ratios = tuple(rng.choice([0.5, 1, 3, 7]) for _ in shape[1:])
    clos = Clos(shape, ratios, nics_per_host=rng.choice([1, 3, 8]), rail_optimised=seed % 2)
    topology = Topology(generate(clos))
    sizes = [set(np.diff(starts)) for starts in topology.domain_start[1:]]
    assert sizes == [{size} for size in np.cumprod(shape)]
    assert lint(topology) == []
