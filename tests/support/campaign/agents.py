"""The real node agent on an emulated host, with all that it hears and does written down."""

from pathlib import Path

from interlock_agent.agent import Agent, Observer
from interlock_agent.dialling import Dialler
from interlock_agent.node import Node
from interlock_emulator.host import EmulatedHost
from interlock_emulator.nics import EmulatedEnforcer
from interlock_emulator.workload import Workload


class Recorder(Observer):
    def __init__(self, host, journal):
        self.desired = None
        self._host, self._journal = host, journal

    def pushed(self, push):
        def by_nic(field):
            settings = (setting for setting in push.settings if setting.HasField(field))
            return {nic: getattr(setting, field) for setting in settings for nic in setting.nics}

        self._journal.add(
            "push",
            host=self._host,
            version=[push.version.epoch, push.version.sequence],
            provisional=push.provisional,
            jobs=[job.id for job in push.jobs],
            ceilings=by_nic("ceiling_gbps"),
            fallbacks=by_nic("fallback_gbps"),
        )

    def stepped(self, status):
        before, self.desired = self.desired, status.orders.desired
        if self.desired is not before and (version := self.desired.version):
            self._journal.add("follow", host=self._host, version=[version.epoch, version.sequence])

    def limited(self, nic, limits):
        [gbps] = [limit.ceiling_gbps for limit in limits] or [None]  # the site has one lane
        self._journal.add("ceiling", host=self._host, nic=nic, gbps=gbps)


class RecordedAgent(Agent):
    def __init__(self, name, nics, addresses, workload, journal):
        self.recorder = Recorder(name, journal)
        host = EmulatedHost(nics, workload)
        node = Node(host, EmulatedEnforcer(host.nics, self.recorder.limited))
        super().__init__(name, Dialler(addresses, Path(), no_auth=True), node, self.recorder)
        host.agent = self

    def _on_push(self, push):
        self.recorder.pushed(push)
        super()._on_push(push)

    def has_settled_on(self, epoch, job_id):
        desired = self.recorder.desired
        return (
            [job.id for job in desired.jobs] == [job_id]
            and desired.version.epoch == epoch
            and not desired.provisional
        )


def agents_for(fabric, cluster, journal):
    """Two in three dial the gateways, and the rest the replicas."""
    workload, agents = Workload(None), []
    for number, name in enumerate(host["name"] for host in fabric["hosts"]):
        nics = {link["a_port"]: link["gbps"] for link in fabric["links"] if link["a"] == name}
        nodes = cluster.gateways if number % 3 and cluster.gateways else cluster.replicas
        addresses = ",".join(node.grpc for node in nodes)
        agents.append(RecordedAgent(name, nics, addresses, workload, journal))
    return agents
