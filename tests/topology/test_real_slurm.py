"""Slurm itself reads what is exported and lists its nodes, in a network namespace of its own."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from interlock_topology.formats import hostlist, read_fabric, slurm
from interlock_topology.formats.slurm_nodes import parse_nodes
from interlock_topology.topology import Topology
from support.fabrics import read
from support.server import eventually

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmctldPidFile={folder}/pid
SlurmctldLogFile={folder}/log
MailProg=/bin/true
TopologyPlugin=topology/tree
SelectType=select/cons_tres
GresTypes=gpu,nic
"""


@pytest.fixture
def in_namespace(tmp_path):
    """The start of a command line. Slurm has no authentication here, so nothing may reach it."""
    if not (shutil.which("slurmctld") and shutil.which("scontrol") and shutil.which("ip")):
        pytest.skip("slurmctld, scontrol or ip is not installed")
    name = f"interlock-slurm-{os.getpid()}"
    if subprocess.run(["ip", "netns", "add", name]).returncode:
        pytest.skip("making a network namespace needs root")
    try:
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        # With only 127.0.0.1, Slurm resolves no address at all.
        subprocess.run(["ip", "-n", name, "addr", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        yield ["ip", "netns", "exec", name, "env", f"SLURM_CONF={tmp_path}/slurm.conf"]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


@contextmanager
def controller(in_namespace, folder, nodes, topology):
    """Gives scontrol."""
    nodes = re.sub("NodeName=.*", r"\g<0> NodeAddr=127.0.0.1 State=DOWN", nodes)
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder) + nodes)
    (folder / "topology.conf").write_text(topology)

    def scontrol(*words):
        command = [*in_namespace, "scontrol", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout

    with subprocess.Popen([*in_namespace, "slurmctld", "-D", "-c"]) as process:
        try:
            eventually(lambda: scontrol("show", "nodes"))
            yield scontrol
        finally:
            process.kill()


def test_slurm_s_own_listing_gives_gpus_and_partitions(in_namespace, tmp_path):
    nodes = """\
NodeName=n[1-2] Gres=gpu:h100:8,nic:8
NodeName=n3 Gres=gpu:a100:2,gpu:v100:1
NodeName=n4 Gres=gpu:4
NodeName=n5
PartitionName=batch Nodes=n[1-3,5]
PartitionName=debug Nodes=n2
"""
    topology = "SwitchName=leaf Nodes=n[1-5]\n"
    with controller(in_namespace, tmp_path, nodes, topology) as scontrol:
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


def test_slurm_reads_the_export_of_selene_as_the_same_tree(in_namespace, data, tmp_path):
    topology = Topology(read_fabric(data / "ibnetdiscover/selene-compute.txt.gz").fabric)
    hosts = hostlist.compress(host.name for host in topology.hosts)
    nodes = f"NodeName={hosts}\nPartitionName=all Nodes=ALL\n"
    with controller(in_namespace, tmp_path, nodes, slurm.write_tree(topology)) as scontrol:
        shown = scontrol("show", "topology")
    switches = re.findall(r"SwitchName=\S+ Level=(\d+) .*?Nodes=(\S+)", shown)
    assert {(int(level) + 1, *sorted(hostlist.expand(nodes))) for level, nodes in switches} == {
        (level, *sorted(topology.hosts[host].name for host in topology.domain_hosts(level, domain)))
        for level in (1, 2, 3)
        for domain in range(topology.domain_count(level))
    }
    for names in (hosts, "t[0-3,12,18-20]", "n[008-11],x", "n[9-11]", "r[1-2]n[01-02]", "a.[1-2]"):
        assert hostlist.expand(names) == scontrol("show", "hostnames", names).split()
