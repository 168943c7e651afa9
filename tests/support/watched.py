"""The pure core with its health monitor, as the leader joins them."""

from interlock_control import commands
from interlock_topology.health.checks import Check
from interlock_topology.health.evidence import Symptom
from interlock_topology.health.monitor import Monitor
from interlock_topology.health.rules import Action
from interlock_topology.parts import Part, Sort
from support.cluster import Cluster


def part(name):
    """`a1`, `link:a1:n0-leaf-a` or `switch:spine`."""
    sort, _, rest = name.partition(":")
    return Part(Sort(sort), rest) if sort in ("link", "switch") else Part(Sort.HOST, name)


class Watched(Cluster):
    def __init__(self, document):
        super().__init__(document)
        self.new_leader()

    def new_leader(self):
        records = self.state.records
        self.state = type(self.state)(records, self.state.rules, self.now)
        self.monitor = Monitor(records.fabric.topology, records.site.rules)
        self.monitor.restore(records.checks, self.now)
        self.evidence, self.silence = self.monitor.evidence, self.monitor.silence

    def wait(self, seconds=0):
        """The monitor looks before and after."""
        for pause in (0, seconds):
            self.sleep(pause)
            records = self.state.records
            if records.fabric.topology is not self.evidence.topology:
                self.monitor.restore(records.checks, self.now)
            self.monitor.follow(records.fabric.topology, records.site.rules)
            verdicts = self.monitor.verdicts(records.checks, self.now)
            self.do(commands.ReportHealth(verdicts, from_rules=True))

    def symptoms(self, host, *names, nic="n0"):
        self.evidence.see_symptoms(host, [Symptom(name, nic, "evidence") for name in names])
        self.wait()

    def flap(self, link, times=1):
        self.evidence.see_flaps(link, times, self.now)
        self.wait()

    def report(self, names, healthy=False, check="test", at=None, action="replace"):
        self.now += 0.001
        cause = "" if healthy else "it failed"
        verdict = Check(check, healthy, cause, Action(action), self.now if at is None else at)
        self.do(commands.ReportHealth([(part(name), verdict) for name in names.split()]))

    def held(self):
        """The owners of each part's holds."""
        return {
            where.name: [hold.owner.removeprefix("health:") for hold in holds]
            for where, holds in self.state.records.holds.items()
        }

    def cause(self, name):
        [check] = (one for one in self.state.records.checks[part(name)] if not one.healthy)
        return check.cause

    def logged(self, prefix):
        return [(e.kind, e.subjects[0]) for e in self.changes.events if e.kind.startswith(prefix)]
