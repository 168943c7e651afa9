"""topology.yaml, and `scontrol show nodes` as --nodes."""

import json
import pickle
import random
import re

import numpy as np
import pytest
import yaml

from interlock_topology.errors import InputError
from interlock_topology.formats import slurm_yaml
from interlock_topology.formats.slurm_nodes import parse_nodes
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology
from support.fabrics import cabling, domains, racks, random_fabric, read, topology_of
from support.listings import FORMS, scontrol_node

TOPOLOGIES = """\
---
- topology: racks
  block:
    block_sizes: [2, 4]
    blocks:
      - {block: b1, nodes: "n[1-3]"}
      - {block: b2, nodes: n4}
- topology: network
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: s[1-3]
      - switch: s1
        nodes: n[1-2]
      - switch: s2
        nodes: n3
      - switch: s3
        nodes: n4
- topology: plain
  cluster_default: true
  flat: true
- topology: loop
  ring:
    rings: [{ring: r0, nodes: "n[1-4]"}]
- topology: cube
  torus3d:
    toruses: [{name: t, dims: {x: 2, y: 2, z: 1}, nodes: "n[1-4]"}]
"""
CONF = """\
SwitchName=top Switches=s[1-3]
SwitchName=s1 Nodes=n[1-2]
SwitchName=s2 Nodes=n3
SwitchName=s3 Nodes=n4
"""


def listing(*names, **fields):
    return "".join(scontrol_node(name, **fields) for name in names)


@pytest.mark.parametrize(
    "source",
    [
        TOPOLOGIES,
        f"$ cat topology.yaml\n{TOPOLOGIES}",
        TOPOLOGIES.replace("nodes: n[1-2]", "nodes: [n1, n2]").replace("true", "True"),
        json.dumps(yaml.safe_load(TOPOLOGIES)),
        yaml.safe_dump(yaml.safe_load(TOPOLOGIES), sort_keys=True),
    ],
    ids=range(5),
)
def test_the_first_default_is_read_as_its_conf_would_be(source):
    assert cabling(read(source).fabric) == cabling(read(CONF).fabric)


def test_another_topology_by_name_and_the_first_where_none_is_the_default():
    assert str(read(TOPOLOGIES).assumed[0]) == "the topology network (set with --topology)"
    assert domains(read(TOPOLOGIES, topology="racks")) == [2, 1]
    assert read(TOPOLOGIES.replace("default: true", "default: false")).format == "slurm-yaml-block"
    flat = read(TOPOLOGIES, topology="plain", nodes=parse_nodes(listing("n1", "n2")))
    assert (len(flat.fabric.hosts), domains(flat)) == (2, [1])


@pytest.mark.parametrize(
    ("change", "topology", "message"),
    [
        (("s[1-3]", "s[1-4]"), None, "line 12: switch 'top' names the child 's4', which has no"),
        (("nodes: n3", "children: top"), None, "not a tree"),
        (("switch: s3", "switch: s2"), None, "line 18: 's2' is already on line 16"),
        (("nodes: n3", "node: n3"), None, "line 16: unknown field 'node'"),
        (("        nodes: n3\n", ""), None, "line 16: switch 's2' has neither"),
        (("s[1-3]", "s1\n        nodes: n9"), None, "line 12: switch 'top' has both"),
        (("n[1-2]", "n[1-99999999999]"), None, "line 14: 'n[1-99999999999]' expands past"),
        (("    switches:", "    switchs:"), None, "line 8: the topology 'network' has no list of"),
        (("  tree:", "  flat: true\n  tree:"), None, "needs exactly one of tree, block"),
        (("topology: loop", "topology: racks"), None, "line 23: 'racks' is already on line 2"),
        (("nodes: n4}", "nodes: n3}"), "racks", "line 7: 'n3' is already in the block on line 6"),
        (("", ""), "plain", "'plain' is flat, and so names no nodes; give --nodes; --topology"),
        (("", ""), "loop", "line 23: the topology 'loop' is a ring, which has no switches"),
        (("", ""), "cube", "is a torus3d"),
        (("", ""), "Racks", "names 'Racks', but the topologies are racks, network, plain"),
    ],
)
def test_a_wrong_topology_is_refused_with_its_line_and_cause(change, topology, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(TOPOLOGIES.replace(*change), topology=topology)


@pytest.mark.parametrize("seed", range(15))
def test_an_export_gives_the_same_domains(seed):
    before = topology_of(random_fabric(random.Random(seed), uniform=True))
    written = slurm_yaml.write(before)
    tree, blocks = (Topology(read(written, topology=name).fabric) for name in (None, "block"))
    assert [host.name for host in tree.hosts] == [host.name for host in before.hosts]
    assert np.array_equal(tree.domain_of, before.domain_of)
    assert blocks.domain_count(1) == before.domain_count(1)


def test_an_export_has_its_name_first_and_names_that_stay_text(cli, tmp_path):
    (file := tmp_path / "fabric.json").write_text(json.dumps(racks(2)).replace("leaf-a", "010"))
    tree, block = yaml.safe_load(cli("fabric", "convert", file, "--to", "slurm-yaml").stdout)
    assert [next(iter(tree)), next(iter(block))] == ["topology"] * 2
    assert (tree["cluster_default"], block["cluster_default"]) == (True, False)
    assert tree["tree"]["switches"] == [
        {"switch": "010", "nodes": "a[1-2]"},
        {"switch": "spine", "children": "010"},
    ]


@pytest.mark.parametrize(
    ("gres", "gpus", "gpu_type"),
    [
        ("gpu:h100:8(S:0-1)", 8, "h100"),
        ("gpu:4(S:0,2),shard:gpu:64,nic:8", 4, ""),
        ("gpu:v100:2(S:0),gpu:a100:1(S:1),mps:200", 3, "a100+v100"),
        ("gpu:3090:2", 2, "3090"),
        ("gpu:t4", 1, "t4"),
        ("gpu:k20:no_consume:2", 2, "k20"),
        ("gpumem:80G", 0, ""),
        ("(null)", 0, ""),
    ],
)
def test_gres(gres, gpus, gpu_type):
    (node,) = parse_nodes(scontrol_node("n1", gres))
    assert (node.gpus, node.gpu_type) == (gpus, gpu_type)


@pytest.mark.parametrize("form", FORMS)
def test_nodes_enrich_every_format(form):
    source = FORMS[form](generate(Clos((2, 2))))
    nodes = listing("GPU01.cluster", "gpu02", gres="gpu:h100:4", partitions="batch,debug")
    nodes += listing("gpu03", gres="(null)", partitions="") + listing("gpu09")
    reading = read(source, nodes=pickle.loads(pickle.dumps(parse_nodes(nodes))))
    hosts = {
        host.name: (host.gpus, host.gpu_type, [key for key in host.labels if "partition" in key])
        for host in reading.fabric.hosts
    }
    known = 4, "h100", ["partition/batch", "partition/debug"]
    assert hosts == {"gpu01": known, "gpu02": known, "gpu03": (0, None, []), "gpu04": (8, None, [])}
    assert reading.warnings[-2:] == (
        "--nodes lacks 1 GPU host: gpu04",
        "the fabric lacks 1 GPU node of --nodes: gpu09",
    )


def test_the_assumed_nics_follow_slurm_s_gpus():
    reading = read(CONF, nodes=parse_nodes(listing("n1", "n2", "n3", "n4", gres="gpu:2")))
    assert cabling(reading.fabric)[2]["n1:net0--s1"] == 2 * 400


def test_a_slurm_without_gres_takes_no_gpus_away():
    reading = read(CONF, nodes=parse_nodes(listing("n1", "n2", "n3", "n4", gres="(null)")))
    assert {(host.gpus, *host.labels) for host in reading.fabric.hosts} == {(8, "partition/batch")}
    assert reading.warnings == ("--nodes has no GPUs in any Gres, so only its partitions are used",)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("", "nodes.txt: no line starts with NodeName="),
        (listing("n1", "n2")[:-70], "line 9: the node 'n2' has no BootTime; is the listing cut"),
        (listing("n1", "n1"), "line 9: 'n1' is already on line 1"),
        (listing("n1", gres="gpu:a:b:c"), "line 1: cannot read the GPUs in Gres='gpu:a:b:c'"),
        (listing("n1", gres="gpu:2000"), "past the limit of 1,024"),
        ("NodeName=n[1-4] Gres=gpu:8", "this is slurm.conf"),
        (listing("n1.a", "n1.b"), "has none of this file's hosts: it has 'n1.a' where the file"),
    ],
    ids=range(7),
)
def test_a_wrong_listing_is_refused(cli, tmp_path, nodes, message):
    (file := tmp_path / "topology.conf").write_text(CONF)
    (tmp_path / "nodes.txt").write_text(nodes)
    assert (
        message in cli("fabric", "show", file, "--nodes", tmp_path / "nodes.txt", status=1).stderr
    )


def test_a_job_asks_for_a_partition_and_a_restart_sees_only_real_changes(new_server, tmp_path):
    file = tmp_path / "nodes.txt"
    file.write_text(listing("a1", "a2", "b1") + listing("b2", partitions="batch,debug"))
    server = new_server(f"sqlite:///{tmp_path}/db", racks(2, 2), "--nodes", str(file)).start()
    server.tenant("a")
    assert server.submit("one", 8, selector={"partition/debug": "true"})["hosts"] == ["b2"]

    # Of --nodes, a restart compares only what the fabric takes from it.
    busier = listing("b2", partitions="debug,batch", load=9) + listing("a1", "a2", "b1")
    assert repr(parse_nodes(busier)) == repr(parse_nodes(file.read_text()))
    server.stop()
    file.write_text(busier.replace("gpu:8", "gpu:h200:8"))
    hosts = server.start().http.get("/v1/fabric").json()["hosts"]
    assert [host["gpu_type"] for host in hosts] == ["h200"] * 4
