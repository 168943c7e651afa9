"""The pure core with its loop, and agents that hold whatever they are told."""

from interlock_control import commands
from interlock_control.loop.governor import Governor
from support.cluster import Cluster


class Looped(Cluster):
    def __init__(self, document):
        self.governor = None
        super().__init__(document)
        self.events, self.told, self.moves = [], {}, None
        self.restart()

    def restart(self):
        self.governor = Governor(*self._committed(), self.now)
        self.told = {host: self.governor.plan(host) for host in self.governor.topology.host_index}

    def do(self, command):
        decision = super().do(command)
        if self.governor:
            self.tick()
        return decision

    def tick(self, count=1):
        for _ in range(count):
            self.now += 0.1
            self.moves = self.governor.tick(*self._committed(), self.now)
            known = self.governor.topology.host_index
            self.told = {host: plan for host, plan in self.told.items() if host in known}
            self.told |= {h: self.governor.plan(h) for h in self.moves.hosts if h in known}
            self.events += self.governor.news(self.now)

    def save(self):
        rates = dict(self.governor.links.unsaved)
        self.do(commands.Observe(rates))
        self.governor.links.saved(rates, self.state.records)

    def report_link(self, host, nic, gbps):
        self.governor.report_link(host, nic, gbps)
        self.tick()

    def report(self, job_id, host, busy):
        self.governor.activity.report(job_id, host, busy, running=True)
        self.tick()

    def rates(self, *job_ids):
        return [round(self.governor.pace(job_id).rate_gbps, 6) for job_id in job_ids]

    def held(self, host, nic="n0"):
        """The guarantee, ceiling and fallback of each lane of the NIC, by DSCP."""
        return {
            lane.dscp: tuple(round(gbps, 6) for gbps in rates)
            for nics, lane, rates in self.told[host].settings
            if nic in nics
        }

    def kinds(self):
        return [(event.kind, event.subjects[0]) for event in self.events]

    def _committed(self):
        return self.state.records, dict(self.state.planner.ledger.claims)
