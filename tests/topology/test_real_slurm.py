"""Slurm itself reads what is exported, in a network namespace of its own."""

import os
import re
import shutil
import subprocess

import pytest

from interlock_topology.formats import hostlist, read_fabric, slurm
from interlock_topology.topology import Topology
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
NodeName={hosts} NodeAddr=127.0.0.1 State=DOWN
PartitionName=all Nodes=ALL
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


def test_slurm_reads_the_export_of_selene_as_the_same_tree(in_namespace, data, tmp_path):
    topology = Topology(read_fabric(data / "ibnetdiscover/selene-compute.txt.gz").fabric)
    hosts = hostlist.compress(host.name for host in topology.hosts)
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(folder=tmp_path, hosts=hosts))
    (tmp_path / "topology.conf").write_text(slurm.write_tree(topology))

    def show(*what):
        command = [*in_namespace, "scontrol", "show", *what]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout

    with subprocess.Popen([*in_namespace, "slurmctld", "-D", "-c"]) as controller:
        try:
            shown = eventually(lambda: show("topology"))
        finally:
            controller.kill()
    switches = re.findall(r"SwitchName=\S+ Level=(\d+) .*?Nodes=(\S+)", shown)
    assert {(int(level) + 1, *sorted(hostlist.expand(nodes))) for level, nodes in switches} == {
        (level, *sorted(topology.hosts[host].name for host in topology.domain_hosts(level, domain)))
        for level in (1, 2, 3)
        for domain in range(topology.domain_count(level))
    }
    for names in (hosts, "t[0-3,12,18-20]", "n[008-11],x", "n[9-11]", "r[1-2]n[01-02]", "a.[1-2]"):
        assert hostlist.expand(names) == show("hostnames", names).split()
