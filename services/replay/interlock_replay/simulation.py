"""The clock of a replay: it jumps from one submission, ending or queue review to the next."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import interlock_control as control
from interlock_admission.queue import QueueRules
from interlock_admission.tenants import Tenant
from interlock_control.commands import Release, Submit
from interlock_control.records import Changes, Job, JobState, Records, Request, StoredFabric
from interlock_control.state import State
from interlock_replay.workload import Workload
from interlock_topology.topology import Topology

POLICIES = ("interlock",)

_TENANT = Tenant("trace", priority=0)


@dataclass
class Run:
    completed: list[Job] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """Why, for each job that the fabric could never carry."""


def simulate(
    topology: Topology, workload: Workload, rules: QueueRules, on_done: Callable[[], object]
) -> Run:
    """`on_done` is called for each job, when it ends or is refused."""
    now = workload.jobs[0][0].submit_s
    state = State(Records(StoredFabric(topology), tenants={_TENANT.name: _TENANT}), rules, now)
    run = Run()
    arrivals = workload.jobs[::-1]
    endings: list[tuple[float, int, str]] = []

    def note(changes: Changes) -> None:
        for job in changes.jobs.values():
            if job.state is JobState.ADMITTED:
                heapq.heappush(endings, (now + (job.request.duration_s or 0), job.sequence, job.id))
            elif job.state is JobState.RELEASED:
                run.completed.append(job)
                on_done()

    while arrivals or endings:
        next_arrival = arrivals[-1][0].submit_s if arrivals else math.inf
        now = min(next_arrival, endings[0][0] if endings else math.inf, state.queue.review_at)
        while endings and endings[0][0] <= now:
            note(control.apply(state, Release(heapq.heappop(endings)[2]), now).changes)
        for changes in control.settle(state, now):
            note(changes)
        if next_arrival <= now:
            job, demand = arrivals.pop()
            request = Request(f"line-{job.line}", _TENANT.name, demand, duration_s=job.duration_s)
            outcome = control.apply(state, Submit(request), now)
            note(outcome.changes)
            if outcome.refusal:
                run.refused.append(f"line {job.line}: {outcome.refusal}")
                on_done()
    return run
