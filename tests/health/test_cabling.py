"""Intended against observed."""

import copy
import json
import random
import re
from collections import Counter

import pytest

from interlock_control.commands import RecordFindings, Refusal
from interlock_topology.cabling.amend import amended, why_not_succeed
from interlock_topology.cabling.compare import compare
from interlock_topology.cabling.findings import Source
from interlock_topology.cabling.neighbours import Neighbour, compare_neighbours
from interlock_topology.cabling.rails import weak_rails, wrong_rails
from interlock_topology.errors import InputError
from interlock_topology.formats import Assumptions, native, parse_fabric, read_fabric
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology
from support.cluster import Cluster
from support.fabrics import racks, topology_of, with_hosts, without_hosts


def with_ports(document):
    used = Counter()
    for link in document["links"]:
        for end in "ab":
            used[link[end]] += 1
            link[f"{end}_port"] = link.get(f"{end}_port") or str(used[link[end]])
    return document


@pytest.fixture
def plan():
    return with_ports(racks(4, 4, nics=2, gpus=2, rails=2))


def found(intended, seen):
    findings = compare(topology_of(intended), parse_fabric(json.dumps(seen))).findings
    return {one.part.name: (one.flaw, one.gbps) for one in findings}


def swapped(document, *ids):
    document = copy.deepcopy(document)
    one, other = (link for link in document["links"] if link["id"] in ids)
    for field in ("b", "b_port"):
        one[field], other[field] = other[field], one[field]
    return document


@pytest.mark.parametrize("seed", range(15))
def test_exactly_what_was_done_to_the_cables_is_found(seed):
    rng = random.Random(seed)
    fabric = generate(Clos((3, 2, 2), gpus_per_host=2, nics_per_host=2))
    intended = with_ports(json.loads(native.write_json(fabric)))
    seen, done = copy.deepcopy(intended), {}
    links = rng.sample(seen["links"], 8)
    for link in links[:2]:
        seen["links"].remove(link)
        done[link["id"]] = "missing"
    for link in links[2:4]:
        link["gbps"] /= 2
        done[link["id"]] = "slow"
    for link in links[4:]:
        link["b_port"] += "x"
        done[link["id"]] = "miscabled"
    rng.shuffle(seen["links"])
    for link in seen["links"]:
        del link["id"]
        if rng.random() < 0.5:
            link |= {
                "a": link["b"],
                "b": link["a"],
                "a_port": link["b_port"],
                "b_port": link["a_port"],
            }
    assert {name: flaw for name, (flaw, _) in found(intended, seen).items()} == done


def test_swapped_cables_are_both_named_and_count_as_far_as_they_work(plan):
    in_a_rail, across = ("a1:n0-leaf-a0", "a2:n0-leaf-a0"), ("a1:n0-leaf-a0", "a1:n1-leaf-a1")
    assert found(plan, swapped(plan, *in_a_rail)) == dict.fromkeys(in_a_rail, ("miscabled", None))
    assert found(plan, swapped(plan, *across)) == dict.fromkeys(across, ("wrong_rail", None))
    assert {one.part.name for one in wrong_rails(topology_of(swapped(plan, *across)))} == {*across}
    mixed = "a1:n0-leaf-a0", "leaf-b0-spine"
    assert found(plan, swapped(plan, *mixed))["leaf-b0-spine"] == ("miscabled", 0)


def test_names_and_ports_may_be_spelled_another_way(plan):
    seen = json.loads(
        json.dumps(plan).replace('"a1"', '"A1.cluster.local"').replace("spine", "SPINE")
    )
    assert found(plan, seen) == found(racks(4, 4, nics=2, gpus=2, rails=2), seen) == {}


def test_a_scan_of_one_subnet_says_nothing_of_another(plan):
    plan["links"] = [link for link in plan["links"] if link["id"][:7] not in ("leaf-a1", "leaf-b1")]
    seen = without_hosts(plan, "b4")
    seen["links"] = [link for link in seen["links"] if link["a_port"] != "n1"]
    assert found(plan, seen) == {"b4:n0-leaf-b0": ("missing", 0)}
    with pytest.raises(InputError, match="none of the fabric's switches"):
        found(plan, json.loads(re.sub('"(leaf|spine|[ab][1-4])', r'"x\1', json.dumps(plan))))


def test_a_list_of_hosts_is_compared_by_their_racks(plan):
    listed = "SwitchName=x Nodes=a[1-3]\nSwitchName=y Nodes=a4,b[1-3],c1\nSwitchName=z Switches=x,y"
    findings = compare(topology_of(plan), parse_fabric(listed)).findings
    flaws = {one.part.name: one.flaw for one in findings}
    assert flaws == {"a4": "moved", "b4": "missing", "c1": "unexpected"}


def test_an_amended_fabric_has_what_is_seen_and_forgets_nothing(plan):
    seen = swapped(
        without_hosts(with_ports(racks(4, 4, 1, nics=2, gpus=2, rails=2)), "b4"),
        "a1:n0-leaf-a0",
        "a2:n0-leaf-a0",
    )
    reading, intended = parse_fabric(json.dumps(seen)), topology_of(plan)
    cables = {one.part.name: one.seen for one in compare(intended, reading).findings if one.seen}
    grown = Topology(amended(intended, cables, reading.fabric))
    assert {(one.flaw, one.part.name[:2]) for one in compare(grown, reading).findings} == {
        ("missing", "b4")
    }
    assert (len(grown.hosts), grown.domain_count(1)) == (9, 3)


@pytest.mark.parametrize(
    ("neighbours", "message"),
    [
        ([], None),
        ([("LEAF-A0.example", "swp2", "")], None),
        ([("leaf-a0", "02:00:00:00:00:07", "Ethernet1/2")], None),
        ([("x", "1", ""), ("y", "1", "")], None),
        ([("leaf-a0", "swp12", "")], "a1:n0 is cabled to leaf-a0:swp12, not to leaf-a0:2"),
        ([("leaf-a1", "2", "")], "and so is on the rail of n1"),
    ],
)
def test_lldp_neighbours(plan, neighbours, message):
    heard = [Neighbour("n0", *one) for one in neighbours]
    findings = list(compare_neighbours(topology_of(plan), "a1", heard))
    assert [message in one.message for one in findings] == [True] * bool(message)


def test_selenes_13_leaves_that_lack_an_uplink_are_reported_and_placement_counts_them(data):
    fabric = read_fabric(data / "ibnetdiscover" / "selene-compute.txt.gz").fabric
    document = json.loads(native.write_json(fabric))
    tier = {switch["name"]: switch["tier"] for switch in document["switches"]}
    ends = (
        sorted((tier.get(link[end], 0), link[end]) for end in "ab") for link in document["links"]
    )
    uplinks = Counter(lower for (low, lower), (high, _) in ends if (low, high) == (1, 2))
    short = {leaf for leaf, count in uplinks.items() if count == 19}

    cluster = Cluster(document)
    topology = cluster.state.planner.topology
    weak = [one for one in weak_rails(topology, fabric.links.gbps) if " of rack " in one.message]
    assert ({one.part.name for one in weak}, len(weak)) == (short, 13)

    def hosts(name):
        return [
            topology.hosts[h].name for h in topology.domain_hosts(1, topology.find_domain(1, name))
        ]

    # A ring that alternates between two racks fills one uplink of each rail for each host.
    whole = [
        own
        for rack in range(topology.domain_count(1))
        if len(own := hosts(name := topology.domain_name(1, rack))) == 20
        and not any(f"rack {name}," in one.message for one in weak)
    ]

    def ask(rack, gbps):
        ring = [host for pair in zip(rack, whole[0], strict=True) for host in pair]
        return cluster.ask("x", 320, hosts=ring, gbps=gbps, dry_run=True).job.grant

    assert ask(whole[1], 200)
    assert ask(hosts("LG01-01"), 190)
    with pytest.raises(Refusal, match="rack LG01-01, rail mlx5_0, where there is 3,800"):
        ask(hosts("LG01-01"), 200)


def respelled(document, old, new):
    return json.loads(json.dumps(document).replace(f'"{old}"', f'"{new}"'))


def grown(intended, seen):
    reading, topology = parse_fabric(json.dumps(seen)), topology_of(intended)
    cables = {one.part.name: one.seen for one in compare(topology, reading).findings if one.seen}
    return Topology(amended(topology, cables, reading.fabric))


@pytest.mark.parametrize("switch", ["leaf-a0", "spine"])
def test_a_renamed_switch_keeps_its_links(plan, switch):
    assert found(plan, respelled(plan, switch, "new")) == {switch: ("renamed", None)}


def test_an_hca_that_has_lost_its_name_counts_at_its_rate(plan):
    seen = respelled(plan, "a1", "0x17")
    next(link for link in seen["links"] if link["a"] == "0x17")["gbps"] = 25
    assert found(plan, seen) == {"a1:n0-leaf-a0": ("slow", 25)}


def test_amending_takes_in_no_booting_host_slow_rate_or_ghost(plan):
    smaller = without_hosts(copy.deepcopy(plan), "a1")
    assert len(grown(smaller, with_hosts(copy.deepcopy(plan), "a1", gpus=0)).fabric.hosts) == 7
    assert "a1" not in grown(plan, respelled(plan, "a1", "z1")).host_index
    cables = {
        one.part.name: one.seen
        for one in compare(topology_of(smaller), parse_fabric(json.dumps(plan))).findings
    }
    assert "a1" not in Topology(amended(topology_of(smaller), cables)).node_index
    next(link for link in plan["links"] if link["a"] == "a1")["gbps"] = 25
    assert set(grown(smaller, plan).line_gbps) == {100}


@pytest.mark.parametrize(
    ("nodes", "flags", "cause"),
    [
        ("a[1-3]", {}, None),
        ("a[2-3]", {}, "lacks the host 'a1'"),
        ("a[1-3]", {"gpus_per_host": 4}, "other GPUs"),
        ("a[1-3]", {"oversubscription": (4,)}, "oversubscription"),
    ],
)
def test_a_list_of_hosts_succeeds_the_fabric_only_if_it_loses_nothing(nodes, flags, cause):
    def tree(hosts, **given):
        text = f"SwitchName=x Nodes={hosts}\nSwitchName=y Nodes=b1\nSwitchName=z Switches=x,y"
        return Topology(parse_fabric(text, Assumptions(**given)).fabric)

    why = why_not_succeed(tree("a[1-2]"), tree(nodes, **flags))
    assert cause in why if cause else why is None


def test_two_racks_that_are_listed_as_one_are_a_finding(plan):
    listed = parse_fabric("SwitchName=x Nodes=a[1-4],b[1-4]")
    assert [one.flaw for one in compare(topology_of(plan), listed).findings] == ["moved"] * 4


def test_a_new_fabric_settles_what_it_has_adopted_and_recovery_needs_no_confirming(plan):
    cluster = Cluster(plan)

    def scan(seen, **options):
        topology = cluster.state.planner.topology
        result = compare(topology, parse_fabric(json.dumps(seen)))
        terms = result.findings, result.scope, result.links
        cluster.do(RecordFindings(topology, Source.SCAN, *terms, **options))
        return len(cluster.state.records.findings)

    assert scan(without_hosts(plan, "a1", "a2", "a3", "a4", "b1", "b2", "b3"), confirmed=True) == 14
    assert scan(without_hosts(plan, "a1", "a2", "a3", "a4", "b1", "b4")) == 12
    plan["links"][0]["gbps"] /= 2
    assert scan(plan) == 1
    cluster.replace_fabric(plan)
    assert not cluster.state.records.findings
