"""A real slurmctld. It has no authentication here, so it lives in a network namespace."""

import os
import re
import subprocess
from contextlib import contextmanager

from interlock_topology.formats import hostlist
from support import namespaces
from support.server import eventually

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmctldPidFile={folder}/pid
SlurmctldLogFile={folder}/log
MailProg=/bin/true
MpiDefault=none
SlurmdTimeout=0
TopologyPlugin=topology/tree
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu,nic
"""
# Nodes that Slurm believes are booting can be allocated, and need no slurmd.
_FAKE_NODES = """\
NodeName={names} NodeAddr=127.0.0.1 CPUs=1 State=CLOUD
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP OverSubscribe=EXCLUSIVE
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=86400
ResumeTimeout=60000
ResumeRate=0
PrivateData=cloud
"""
_ALLOCATION_CALLS = re.compile(r"REQUEST_RESOURCE_ALLOCATION .*total_time:(\d+)")


def why_not():
    return namespaces.why_not("slurmctld", "scontrol")


class Slurm:
    def __init__(self, namespace, folder):
        self._namespace = namespace
        self._env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}

    def start(self, *command, **options):
        return self._namespace.start(*command, env=self._env, **options)

    def run(self, *command):
        return self._namespace.run(command, env=self._env)

    def answers(self):
        return not self.start("scontrol", "ping", stdout=subprocess.DEVNULL).wait()

    def allocate(self, count):
        """The id of a new job on that many nodes, which must be free."""
        command = "salloc", "--no-shell", "-I30", f"-N{count}"
        with self.start(*command, stderr=subprocess.PIPE, text=True) as salloc:
            said = ""
            for line in salloc.stderr:
                if granted := re.search(r"Granted job allocation (\d+)", said := said + line):
                    salloc.kill()  # it would wait for the nodes to boot; the job stays
                    return granted[1]
        raise RuntimeError(said)

    def nodes(self, job):
        return hostlist.expand(self.run("squeue", "-h", "-j", job, "-o", "%N").strip())

    def cancel(self, *jobs):
        self.run("scancel", *jobs)
        eventually(lambda: not self.run("squeue", "-h", "-j", ",".join(jobs)))

    def allocating_ms(self):
        """All the time that the controller has spent in allocation calls."""
        return int(_ALLOCATION_CALLS.search(self.run("sdiag"))[1]) / 1000


@contextmanager
def controller(folder, nodes, tree):
    """`nodes` is for slurm.conf, and `tree` is topology.conf."""
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder) + nodes)
    (folder / "topology.conf").write_text(tree)
    with namespaces.Namespace() as namespace:
        namespace.run("ip addr add 127.0.0.2/8 dev lo")  # with only 127.0.0.1, it resolves nothing
        slurm = Slurm(namespace, folder)
        slurm.start("slurmctld", "-D", "-c", stderr=subprocess.DEVNULL)
        eventually(slurm.answers, 120)
        yield slurm


@contextmanager
def fake_cluster(folder, names, tree):
    """Idle nodes, numbered in the order of `names`."""
    with controller(folder, _FAKE_NODES.format(names=hostlist.compress(names)), tree) as slurm:
        # A node's power state outranks the topology, so all must be in the same one: booting.
        job = slurm.allocate(len(names))
        eventually(lambda: slurm.run("sinfo", "-h", "-o", "%t").split() == ["alloc#"], 120)
        slurm.cancel(job)
        yield slurm
