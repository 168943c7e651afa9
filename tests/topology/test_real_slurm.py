"""Slurm itself reads what is exported and lists its nodes, in a network namespace of its own."""

import re
from contextlib import contextmanager
from functools import partial

import pytest

from interlock_topology.formats import hostlist, read_fabric, slurm
from interlock_topology.formats.slurm_nodes import parse_nodes
from interlock_topology.topology import Topology
from support import slurm as real_slurm
from support.fabrics import read


@contextmanager
def controller(folder, nodes, topology):
    """Gives scontrol."""
    if reason := real_slurm.why_not():
        pytest.skip(reason)
    nodes = re.sub("NodeName=.*", r"\g<0> NodeAddr=127.0.0.1 State=DOWN", nodes)
    with real_slurm.controller(folder, nodes, topology) as running:
        yield partial(running.run, "scontrol")


def test_slurm_s_own_listing_gives_gpus_and_partitions(tmp_path):
    nodes = """\
NodeName=n[1-2] Gres=gpu:h100:8,nic:8
NodeName=n3 Gres=gpu:a100:2,gpu:v100:1
NodeName=n4 Gres=gpu:4
NodeName=n5
PartitionName=batch Nodes=n[1-3,5]
PartitionName=debug Nodes=n2
"""
    topology = "SwitchName=leaf Nodes=n[1-5]\n"
    with controller(tmp_path, nodes, topology) as scontrol:
        scontrol("update", "NodeName=n4", "Comment=was Partitions=old NodeName=n9 Gres=gpu:1")
        listings = scontrol("show", "nodes"), scontrol("-o", "-d", "show", "nodes")
    for listing in listings:
        assert "Partitions=old" in listing
        hosts = read(topology, nodes=parse_nodes(listing)).fabric.hosts
        assert [(host.gpus, host.gpu_type, *host.labels) for host in hosts] == [
            (8, "h100", "partition/batch"),
            (8, "h100", "partition/batch", "partition/debug"),
            (3, "a100+v100", "partition/batch"),
            (4, None),
            (0, None, "partition/batch"),
        ]


def test_slurm_reads_the_export_of_selene_as_the_same_tree(data, tmp_path):
    topology = Topology(read_fabric(data / "ibnetdiscover/selene-compute.txt.gz").fabric)
    hosts = hostlist.compress(host.name for host in topology.hosts)
    nodes = f"NodeName={hosts}\nPartitionName=all Nodes=ALL\n"
    with controller(tmp_path, nodes, slurm.write_tree(topology)) as scontrol:
        shown = scontrol("show", "topology")
        lists = "t[0-3,12,18-20]", "n[008-11],x", "n[9-11]", "r[1-2]n[01-02]", "a.[1-2]"
        for names in (hosts, *lists):
            assert hostlist.expand(names) == scontrol("show", "hostnames", names).split()
    switches = re.findall(r"SwitchName=\S+ Level=(\d+) .*?Nodes=(\S+)", shown)
    assert {(int(level) + 1, *sorted(hostlist.expand(nodes))) for level, nodes in switches} == {
        (level, *sorted(topology.hosts[host].name for host in topology.domain_hosts(level, domain)))
        for level in (1, 2, 3)
        for domain in range(topology.domain_count(level))
    }
