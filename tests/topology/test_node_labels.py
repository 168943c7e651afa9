import json
import random
import re

import numpy as np
import pytest
import yaml

from interlock_topology.errors import InputError
from interlock_topology.formats import node_labels, read_fabric
from interlock_topology.topology import Topology
from support.fabrics import cabling, domains, racks, random_fabric, read, topology_of, with_hosts
from support.listings import node, node_list, show_labels

NVIDIA, AWS = "network.topology.nvidia.com/", "topology.k8s.aws/network-node-layer-"
TOPOGRAPH = [f"fabric.topograph.run/tier-{tier}" for tier in range(3)]
GKE = [f"cloud.google.com/gce-topology-{part}" for part in ("subblock", "block")]
OCI = [f"oci.oraclecloud.com/rdma.{p}_id" for p in ("local_block", "network_block", "hpc_island")]
NEBIUS = [f"topology.nebius.com/{part}" for part in ("tier-1", "tier-2", "gpu-cluster-id")]
PATHS = ["r1 z1 top", "r1 z1 top", "r2 z1 top", "r1 z2 top"]  # r1 is two racks


def nodes(keys, paths=PATHS, **options):
    """A `-` in a path is no label."""
    labels = (
        {k: v for k, v in zip(keys, path.split(), strict=False) if v != "-"} for path in paths
    )
    return [node(f"n{number}", own, **options) for number, own in enumerate(labels, 1)]


def listed(items):
    return json.dumps(node_list(items), indent=4)


NODES = nodes(TOPOGRAPH)
JSON, YAML = listed(NODES), yaml.safe_dump(node_list(NODES))


@pytest.mark.parametrize(
    ("keys", "scheme"),
    [
        (TOPOGRAPH, "topograph"),
        ([NVIDIA + part for part in ("leaf", "spine", "core")], "topograph-0.3"),
        ([NVIDIA + part for part in ("block", "spine", "datacenter")], "topograph-0.1"),
        ([AWS + layer for layer in "321"], "aws"),
        (GKE, "gke"),
        (OCI, "oci"),
        (NEBIUS, "nebius"),
    ],
)
def test_each_scheme_is_found_and_a_domain_is_its_whole_path(keys, scheme):
    reading = read(listed(nodes(keys)))
    assert (reading.found["labels"], domains(reading), reading.warnings) == (scheme, [3, 2, 1], ())
    assert not reading.cabled


@pytest.mark.parametrize(
    "source",
    [
        YAML,
        yaml.safe_dump_all(NODES),
        yaml.safe_dump_all([node_list(NODES[:2]), *NODES[2:]]),
        json.dumps(NODES),
        json.dumps({"kind": "NodeList", "items": [one | {"kind": None} for one in NODES]}),
        f"[ops@login ~]$ kubectl get nodes -o json\n{JSON}\n[ops@login ~]$ \n",
        f"Our nodes\n\n$ kubectl get nodes -o yaml\n{YAML}",
        show_labels(NODES),
        show_labels(NODES).partition("\n")[2].replace("Ready", "Unknown").rstrip(),
        JSON.encode("utf-16"),
    ],
    ids=range(10),
)
def test_every_way_to_list_nodes_gives_one_fabric(source):
    assert cabling(read(source).fabric) == cabling(read(JSON).fabric)


def test_a_single_node():
    assert domains(read(json.dumps(NODES[0]))) == domains(read(yaml.safe_dump(NODES[0]))) == [1] * 3


def test_the_scheme_that_most_nodes_have_wins_and_topograph_wins_a_tie():
    both = nodes([*TOPOGRAPH[:2], *GKE], ["a b c d", "a b e d"])
    assert read(listed(both)).found["labels"] == "topograph"
    assert read(listed([*both, node("x", {GKE[0]: "c", GKE[1]: "d"})])).found["labels"] == "gke"


def test_labels_that_differ_only_in_case_stay_apart_with_a_warning():
    reading = read(listed(nodes(TOPOGRAPH, ["r1 top", "R1 top"])))
    assert domains(reading) == [2, 1]
    assert reading.warnings == ("labels that look alike are different switches: 'r1' and 'R1'",)


def test_tiers_names_any_keys():
    source = listed(nodes(["example.com/rack", "example.com/Row", *TOPOGRAPH], ["a b c", "d b c"]))
    assert domains(read(source, tiers=("example.com/rack", "example.com/Row"))) == [2, 1]
    with pytest.raises(InputError, match=r"no GPU node has; did you mean 'example.com/Row'"):
        read(source, tiers=("example.com/row",))


def test_aws_nodes_of_three_and_four_layers_share_their_top():
    reading = read(
        listed(nodes([AWS + n for n in "1234"], ["t a b", "t a b", "t a b x", "t c d y"]))
    )
    assert (domains(reading), reading.warnings) == ([3, 2, 2, 1], ())


def test_a_cloud_joins_an_availability_zone_but_not_two_infiniband_clusters():
    zoned = nodes([*GKE, "topology.kubernetes.io/zone"], ["s b1 a", "s b2 a", "s b3 b"])
    assert domains(read(listed(zoned))) == [3, 3, 2]
    assert domains(read(listed(nodes(NEBIUS, ["l s one", "l s two"])))) == [2, 2, 2]


def test_no_imds_data_is_no_switch():
    lost = "no-imds-data"
    paths = ["l b i", "l b i", f"{lost} b i", f"{lost} b i", *[f"{lost} {lost} {lost}"] * 2]
    reading = read(listed(nodes(OCI, paths)))
    assert domains(reading) == [5, 3, 3]
    assert reading.warnings == (
        "no topology labels on 2 GPU nodes, left without a link: n5, n6",
        "a tier's label is missing on 2 GPU nodes, taken to share no switch of that tier: n3, n4",
    )
    assert domains(read(listed(nodes(OCI, [f"{lost} b i"] * 2)))) == [1, 1]


@pytest.mark.parametrize(
    ("capacity", "labels", "gpus", "gpu_type"),
    [
        (4, {"nvidia.com/gpu.product": "NVIDIA-GB200"}, 4, "NVIDIA-GB200"),
        ("0", {"nvidia.com/gpu.count": "2"}, 2, None),
        (16, {"nvidia.com/gpu.replicas": "4"}, 4, None),
        (None, {"cloud.google.com/gke-accelerator": "nvidia-b200"}, 6, "nvidia-b200"),
        (None, {"eks.amazonaws.com/instance-gpu-count": "1"}, 1, None),
        (None, {}, 0, None),
    ],
)
def test_gpus_come_from_capacity_or_labels(capacity, labels, gpus, gpu_type):
    other = node("x", NODES[0]["metadata"]["labels"] | labels, capacity)
    reading = read(listed([*NODES, other]), gpus_per_host=6)
    assert (reading.fabric.hosts[-1].gpus, reading.fabric.hosts[-1].gpu_type) == (gpus, gpu_type)
    assert ("no GPUs in 1 node: x" in reading.warnings) == (gpus == 0)


def test_where_no_node_tells_its_gpus_those_on_the_fabric_have_them():
    source = listed([*nodes(TOPOGRAPH, gpus=None), node("control", {}, None)])
    assert [host.gpus for host in read(source, gpus_per_host=4).fabric.hosts] == [4, 4, 4, 4, 0]


def test_the_clique_is_the_nvlink_domain_and_other_labels_stay():
    keys = [TOPOGRAPH[0], "accelerator.topograph.run/domain", "nvidia.com/gpu.clique", "disk"]
    first, second = read(listed(nodes(keys, ["l nvl uuid.7 ssd", "l nvl"]))).fabric.hosts
    assert (first.nvlink_domain, second.nvlink_domain) == ("uuid.7", "nvl")
    assert first.labels.keys() == {*keys[1:], "kubernetes.io/hostname"}


def test_one_nvlink_domain_of_eleven_under_two_rack_labels_is_named(cli, tmp_path):
    paths = [f"r{n} top nvl{n}" for n in range(11) for _ in range(2)] + ["r0 top nvl10"]
    (file := tmp_path / "nodes").write_text(
        listed(nodes([*TOPOGRAPH[:2], "nvidia.com/gpu.clique"], paths))
    )
    warnings = json.loads(cli("fabric", "show", file, "--json").stdout)["warnings"]
    assert [w.split()[2] for w in warnings if w.startswith("NVLink domain")] == ["nvl10"]
    assert Topology(read_fabric(file).fabric).domain_count(0) == 10 + 2


def test_topograph_s_graph():
    labels = {"accelerator.topograph.run/domain": "nvl", "nvidia.com/gpu.product": "H100"}
    instances = [
        {"id": f"i-{number}", "network_layers": path.split(), "labels": labels}
        for number, path in enumerate(PATHS)
    ]
    reading = read(json.dumps({"instances": instances}))
    assert (reading.format, domains(reading)) == ("topograph-graph", [3, 2, 1])
    assert {(h.gpus, h.gpu_type, h.nvlink_domain) for h in reading.fabric.hosts} == {
        (8, "H100", "nvl")
    }


def test_knavigator_s_twelve_nodes(data):
    reading = read_fabric(data / "k8s/knavigator-12-nodes.yaml")
    assert domains(reading) == [6, 3, 1]
    assert [h.name for h in reading.fabric.hosts if "net-optimal" in h.labels] == ["n5", "n7", "n8"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (listed([]), "the file lists no nodes"),
        (listed([{"kind": "Pod"}]), "no nodes; objects of the kind 'Pod' were skipped"),
        (JSON[:900], "not valid JSON"),
        (YAML[: YAML.rindex("- apiVersion")], "has no `kind: List`; is the file cut short?"),
        (JSON.replace('"resourceVersion": ""', '"continue": "x"'), "one page of a longer list"),
        (JSON.replace('"n2"', '"n1"'), "the node 'n1' is listed twice"),
        (JSON.replace('"name": "n2"', '"name": ""'), "item 2: the node has no name"),
        (JSON.replace('"name": "n2"', '"name": "a/b"'), "node 'a/b': the host name"),
        (JSON.replace('"z2"', "[]"), "item 4: labels: 'fabric.topograph.run/tier-1' must be text"),
        (JSON.replace('"8"', '"many"'), "node 'n1': nvidia.com/gpu: 'many' is not a number"),
        (JSON.replace('"8"', '"0"'), "no node has GPUs"),
        (JSON.replace("fabric.topograph.run", "example.com"), "name your own with --tiers"),
        (listed(nodes([f"{AWS}{n}" for n in range(17)], ["s " * 17])), "the limit of 16 tiers"),
        (show_labels(NODES)[:-27], "line 5: the labels end early; is the file cut short?"),
        ("NAME STATUS ROLES AGE VERSION\nn1 Ready <none> 9d v1.34.3", "has no labels; run"),
        ('{"instances": [{"id": "a", "network_layers": "x"}]}', "[0]: network_layers must be a"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_wrong_listing_is_refused_with_its_place_and_cause(source, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(source)


@pytest.mark.parametrize("seed", range(15))
def test_exported_labels_give_the_same_domains(seed):
    before = topology_of(random_fabric(random.Random(seed)))
    after = Topology(read(node_labels.write(before)).fabric)
    assert [host.name for host in after.hosts] == [host.name for host in before.hosts]
    assert np.array_equal(after.domain_of, before.domain_of)


def test_exported_values_are_text_that_kubernetes_takes_and_stay_apart(cli, tmp_path):
    source = json.dumps(with_hosts(racks(1, 1, 1, 1, 1), "a1", nvlink_domain="nvl #1"))
    for rack, name in zip(
        "abcde", ("(l 1)", "[l,1]", "x" * 70 + "a", "x" * 70 + "b", "010"), strict=True
    ):
        source = source.replace(f"leaf-{rack}", name)
    (file := tmp_path / "fabric.json").write_text(source)
    items = yaml.safe_load(cli("fabric", "convert", file, "--to", "node-labels").stdout)["items"]
    values = {value for item in items for value in item["metadata"]["labels"].values()}
    assert len(values) == 5 + 1 + 1
    assert all(re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", value) for value in values)

    file.write_text(source.replace('"a1"', '"A_1"'))
    output = tmp_path / "labels.yaml"
    refusal = cli("fabric", "convert", file, "--to", "node-labels", "-o", output, status=1)
    assert "'A_1' cannot be a Kubernetes node's" in refusal.stderr
    assert not output.exists()
