"""The clock of a replay: it jumps from one submission, fault, ending or review to the next."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import interlock_control as control
from interlock_admission.queue import QueueRules
from interlock_admission.spares import SparePolicy
from interlock_admission.tenants import Tenant
from interlock_control import commands
from interlock_control.events import Kind
from interlock_control.records import Changes, Job, JobState, Records, Request, Site, StoredFabric
from interlock_control.state import State
from interlock_replay.faults import Fault
from interlock_replay.workload import Workload
from interlock_topology.health.checks import Check
from interlock_topology.health.rules import Action
from interlock_topology.parts import Part, Sort
from interlock_topology.topology import Topology

POLICIES = ("interlock",)

_TENANT = Tenant("trace", priority=0)


@dataclass(frozen=True)
class Adversity:
    faults: Sequence[Fault] = ()
    restart_s: float = 0.0
    """What a job loses each time that it has to start again."""
    spares_per_zone: int = 0


@dataclass
class Toll:
    """What the faults came to. Times are GPU-seconds."""

    interruptions: int = 0
    replacements: int = 0
    placed_on_faulty: int = 0
    hosts_left_out: int = 0
    breaker_trips: int = 0
    stalled: float = 0.0
    restarting: float = 0.0
    spare: float = 0.0
    spare_while_jobs_waited: float = 0.0


@dataclass
class Run:
    completed: list[Job] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """Why, for each job that the fabric could never carry."""
    toll: Toll = field(default_factory=Toll)


@dataclass(slots=True)
class _Progress:
    hosts: tuple[str, ...]
    gpus: int
    work_s: float
    """What is left once it has started, or started again."""
    since: float
    """From when it works; or, if it is stalled, when it stopped."""
    stalled: bool = False


def simulate(
    topology: Topology,
    workload: Workload,
    rules: QueueRules,
    on_done: Callable[[], object],
    adversity: Adversity | None = None,
) -> Run:
    """`on_done` is called for each job, when it ends or is refused."""
    return _Simulation(topology, workload, rules, on_done, adversity or Adversity()).run()


class _Simulation:
    """Plays the scheduler and the hardware. It keeps its own account of which hosts are faulty."""

    def __init__(
        self,
        topology: Topology,
        workload: Workload,
        rules: QueueRules,
        on_done: Callable[[], object],
        adversity: Adversity,
    ) -> None:
        faults = adversity.faults
        self._now = min([workload.jobs[0][0].submit_s, *(fault.start_s for fault in faults[:1])])
        site = Site(spares=SparePolicy(adversity.spares_per_zone, replace=True))
        records = Records(StoredFabric(topology), site, {_TENANT.name: _TENANT})
        self._state = State(records, rules, self._now)
        self._topology, self._on_done, self._restart_s = topology, on_done, adversity.restart_s
        self._run = Run()
        self._arrivals = workload.jobs[::-1]
        starts = [(fault.start_s, False, fault.host) for fault in faults]
        ends = [(fault.end_s, True, fault.host) for fault in faults]
        self._changes_of_health = sorted(starts + ends, reverse=True)
        self._faults_on: dict[str, int] = defaultdict(int)
        self._running: dict[str, _Progress] = {}
        self._endings: list[tuple[float, int, str]] = []

    def run(self) -> Run:
        while self._arrivals or self._endings or self._changes_of_health:
            next_arrival = self._arrivals[-1][0].submit_s if self._arrivals else math.inf
            next_change = self._changes_of_health[-1][0] if self._changes_of_health else math.inf
            next_ending = self._endings[0][0] if self._endings else math.inf
            self._advance(min(next_arrival, next_change, next_ending, self._state.queue.review_at))
            self._end_jobs()
            while self._changes_of_health and self._changes_of_health[-1][0] <= self._now:
                self._change_health(*self._changes_of_health.pop()[1:])
            self._settle()
            if next_arrival <= self._now:
                self._submit()
        self._run.toll.hosts_left_out = len(self._state.records.holds)
        return self._run

    def _advance(self, now: float) -> None:
        topology, toll = self._topology, self._run.toll
        spare = sum(topology.hosts[topology.host_index[h]].gpus for h in self._state.records.spares)
        toll.spare += spare * (now - self._now)
        toll.spare_while_jobs_waited += spare * (now - self._now) * bool(self._state.queue)
        self._now = now

    def _end_jobs(self) -> None:
        while self._endings and self._endings[0][0] <= self._now:
            at, _, job_id = heapq.heappop(self._endings)
            progress = self._running.get(job_id)
            if progress and not progress.stalled and progress.since + progress.work_s == at:
                self._do(commands.Release(job_id))

    def _submit(self) -> None:
        job, demand = self._arrivals.pop()
        request = Request(f"line-{job.line}", _TENANT.name, demand, duration_s=job.duration_s)
        if refusal := self._do(commands.Submit(request)):
            self._run.refused.append(f"line {job.line}: {refusal}")
            self._on_done()

    def _change_health(self, is_end: bool, host: str) -> None:
        self._faults_on[host] += -1 if is_end else 1
        healthy = not self._faults_on[host]
        for progress in self._running.values() if not healthy else ():
            if host in progress.hosts and not progress.stalled:
                self._stall(progress)
        # Of a fault that ends as it starts, the end must still be the later word.
        observed_at = math.nextafter(self._now, math.inf) if healthy else self._now
        check = Check("trace", healthy, "a fault", Action.REPLACE, observed_at)
        self._do(commands.ReportHealth([(Part(Sort.HOST, host), check)]))
        if self._state.records.site.breaker.tripped_at is not None:
            self._do(commands.ResetBreaker())  # these faults are all real

    def _settle(self) -> None:
        while self._state.needs_review(self._now):
            for changes in control.settle(self._state, self._now):
                self._note(changes)
            for job in [self._state.live[one] for one, p in self._running.items() if p.stalled]:
                if any(one.new_host for one in job.replacements):
                    self._do(commands.Renew(job.id, revision=job.revision))
        for job_id, progress in self._running.items():
            if progress.stalled and not any(map(self._faults_on.get, progress.hosts)):
                self._resume(self._state.live[job_id], progress)

    def _stall(self, progress: _Progress) -> None:
        toll = self._run.toll
        toll.interruptions += 1
        toll.restarting -= progress.gpus * max(0.0, progress.since - self._now)  # it was cut short
        progress.work_s -= max(0.0, self._now - progress.since)
        progress.since, progress.stalled = self._now, True

    def _resume(self, job: Job, progress: _Progress) -> None:
        toll = self._run.toll
        toll.stalled += progress.gpus * (self._now - progress.since)
        toll.restarting += progress.gpus * self._restart_s
        progress.since, progress.stalled = self._now + self._restart_s, False
        heapq.heappush(self._endings, (progress.since + progress.work_s, job.sequence, job.id))

    def _do(self, command: commands.Command) -> commands.Refusal | None:
        outcome = control.apply(self._state, command, self._now)
        self._note(outcome.changes)
        return outcome.refusal

    def _note(self, changes: Changes) -> None:
        toll = self._run.toll
        toll.breaker_trips += sum(event.kind is Kind.BREAKER_TRIPPED for event in changes.events)
        for job in changes.jobs.values():
            progress = self._running.get(job.id)
            if job.state is JobState.RELEASED:
                del self._running[job.id]
                self._run.completed.append(job)
                self._on_done()
            elif job.state is JobState.ADMITTED:
                new_hosts = set(job.hosts).difference(progress.hosts if progress else ())
                toll.placed_on_faulty += any(map(self._faults_on.get, new_hosts))
                if progress:
                    toll.replacements += len(new_hosts)
                    progress.hosts = job.hosts
                else:
                    self._start(job)

    def _start(self, job: Job) -> None:
        work_s = job.request.duration_s or 0
        self._running[job.id] = _Progress(job.hosts, job.request.demand.gpus, work_s, self._now)
        heapq.heappush(self._endings, (self._now + work_s, job.sequence, job.id))
