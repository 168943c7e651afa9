"""The pure core, driven as the server drives it, on a clock that the test moves."""

import json

import numpy as np

import interlock_control as control
from interlock import JobRequest
from interlock_admission.queue import QueueRules
from interlock_admission.tenants import Tenant
from interlock_control import commands
from interlock_control.records import Changes, Records
from interlock_control.state import State
from interlock_server import fabrics
from interlock_server.requests import from_wire
from interlock_topology.parts import Part, Sort


def stored(document):
    return fabrics.prepare(json.dumps(document))[0]


def by_links(topology, cuts, values):
    """Keyed as the oracle keys cuts."""
    ids = topology.fabric.links.ids
    return {
        (topology.cuts.level[cut], frozenset(ids[link] for link in topology.cuts.links(cut))): value
        for cut, value in zip(cuts, values, strict=True)
    }


class Cluster:
    def __init__(self, document, **rules):
        self.now = 0.0
        fabric = stored(document)
        self.state = State(Records(fabric), QueueRules(**rules), self.now)
        self.changes = Changes(fabric=fabric)
        for name in "ab":
            self.tenant(name)

    def do(self, command):
        outcome = control.apply(self.state, command, self.now)
        for changes in (outcome.changes, *control.settle(self.state, self.now)):
            self.changes.extend(changes)
        if outcome.refusal:
            raise outcome.refusal
        return outcome.decision

    def tenant(self, name, priority=3, **settings):
        self.do(commands.SetTenant(Tenant(name, priority, **settings)))

    def ask(self, job_id, gpus, tenant="a", dry_run=False, **fields):
        request = from_wire(JobRequest(id=job_id, tenant=tenant, gpus=gpus, **fields))
        return self.do(commands.Submit(request, dry_run))

    def admit(self, job_id, gpus, **fields):
        """The job's grant. It must get one."""
        decision = self.ask(job_id, gpus, **fields)
        assert decision.job.grant, decision.reason.message(None)
        return decision.job.grant

    def queue(self, job_id, gpus, **fields):
        """Why the job waits. It must."""
        decision = self.ask(job_id, gpus, **fields)
        assert decision.reason, decision.job.grant
        return decision.reason

    def release(self, job_id):
        self.do(commands.Release(job_id))

    def set_link(self, link_id, gbps):
        self.do(commands.SetLink(link_id, gbps))

    def hold(self, host, owner="operator"):
        self.do(commands.PlaceHold(Part(Sort.HOST, host), owner, "a test"))

    def lift(self, host, owner="operator"):
        self.do(commands.LiftHold(Part(Sort.HOST, host), owner))

    def replace_fabric(self, document, force=False):
        self.do(commands.ReplaceFabric(stored(document), force, confirmed=True))

    def sleep(self, seconds):
        self.now += seconds
        self.do(commands.Tick())

    def job(self, job_id):
        return self.state.records.jobs[job_id]

    def reason(self, job_id):
        return self.state.queue.reasons.of(self.job(job_id).waiter)

    def states(self, *job_ids):
        return [self.job(job_id).state for job_id in job_ids]

    def booked(self):
        """Gbit/s on each cut that has any, by the cut's name."""
        planner = self.state.planner
        booked = planner.ledger.booked_gbps
        return {planner.topology.cut_name(cut): booked[cut] for cut in np.flatnonzero(booked)}

    def booked_on_uplinks(self):
        return {
            name.split(" ", 3)[3]: gbps for name, gbps in self.booked().items() if "uplinks" in name
        }

    def is_empty(self):
        planner = self.state.planner
        ledger = planner.ledger
        all_free = (ledger.free_gpus == planner.topology.gpus).all() and not any(ledger.taken)
        return all_free and not (self.booked() or ledger.claims or +ledger.gpus_by_tenant)
