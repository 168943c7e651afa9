"""The 100 ms loop. It reads only what is committed, and waits for no commit."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from grpc import StatusCode

from interlock_control.commands import Observe
from interlock_control.events import Event
from interlock_control.loop.governor import Governor
from interlock_gateway.channels import Directives, Ended, Fact, Facts
from interlock_proto.v1 import agent_pb2 as wire
from interlock_server.agents.desired import desired_state
from interlock_server.agents.roster import Agent, Roster
from interlock_server.leader import TICK_S, Leader, Status, Unavailable
from interlock_server.slices import Slices

_MAX_UNSAVED_EVENTS = 20_000
_SAVE_AGAIN_S = 0.5
# A tick may come early, once the loop has rested this many times as long as the last one took.
_REST_BEFORE_FAULT = 1
_REST_BEFORE_NEWS = 20
_FEW_JOBS = 64  # a tick then costs less than a commit, so answers can have their ceilings at once
_BUSY = {wire.ACTIVITY_BUSY: True, wire.ACTIVITY_IDLE: False}

log = logging.getLogger("interlock")


class Loop:
    governor: Governor

    def __init__(self, leader: Leader) -> None:
        self.facts, self.directives = Facts(), Directives()
        self.roster = Roster()
        self.on_tick: Callable[[float], None] = lambda seconds: None
        self.events_dropped = 0
        self._leader = leader
        self._pushes = itertools.count(1)
        self._events: deque[Event] = deque()
        self._to_save = asyncio.Event()
        self._hurried = asyncio.Event()
        self._due_at = self._rested_from = self._took_s = 0.0

    def start(self) -> None:
        """Once the leader has its state."""
        leader = self._leader
        self.governor = Governor(leader.view.records, leader.view.claims, leader.now())
        leader.is_running = self.governor.activity.is_running
        leader.on_change = self._committed

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.gather(self._tick_forever(), self._listen_forever(), self._save_forever())

    def _committed(self, of_links: bool) -> None:
        if len(self._leader.view.claims) <= _FEW_JOBS:
            self._hurry(0)
        else:
            self._hurry(_REST_BEFORE_FAULT if of_links else _REST_BEFORE_NEWS)

    def _hurry(self, rest: int) -> None:
        self._due_at = min(self._due_at, self._rested_from + rest * self._took_s)
        self._hurried.set()

    async def _tick_forever(self) -> None:
        slices = Slices()
        while True:
            began = time.monotonic()
            self._due_at = began + TICK_S
            slices.begin()
            if self._leader.status is Status.DEPOSED:
                for agent in list(self.roster.agents.values()):
                    self._dismiss(agent, Ended(StatusCode.UNAVAILABLE, Status.DEPOSED.value))
            else:
                await self._tick(slices)
            self._rested_from = time.monotonic()
            self._took_s = self._rested_from - began
            self.on_tick(self._took_s)
            await asyncio.sleep(0)
            while (left_s := self._due_at - time.monotonic()) > 0:
                self._hurried.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(left_s):
                        await self._hurried.wait()

    async def _tick(self, slices: Slices) -> None:
        leader, governor, agents = self._leader, self.governor, self.roster.agents
        topology = governor.topology
        moves = governor.tick(leader.view.records, leader.view.claims, leader.now())
        if governor.topology is not topology:
            self._follow_new_fabric()
        leader.watch.wake(moves.jobs)
        for host in moves.hosts:
            if agent := agents.get(host):
                self._push(agent)
                await slices.breathe()
        for event in governor.news(leader.now()):
            self._log(event)
            await slices.breathe()

    def _follow_new_fabric(self) -> None:
        topology = self.governor.topology
        for agent in list(self.roster.agents.values()):
            agent.links.clear()  # so that its next report counts, for links that may be new
            if agent.host not in topology.host_index:
                self._dismiss(agent, Ended(StatusCode.NOT_FOUND, topology.no_gpu_host(agent.host)))

    def _push(self, agent: Agent) -> None:
        governor, store = self.governor, self._leader.store
        agent.plan, agent.pushed = governor.plan(agent.host), next(self._pushes)
        version = wire.Version(
            cluster_id=store.cluster_id, epoch=store.epoch, sequence=agent.pushed
        )
        state = desired_state(agent.plan, governor.site.lanes, version, governor.provisional)
        self.directives.put(agent.stream, state)

    def _dismiss(self, agent: Agent, why: Ended | None) -> None:
        del self.roster.agents[agent.host]
        self.governor.lose(agent.host)
        if why:
            self.directives.put(agent.stream, why)

    async def _listen_forever(self) -> None:
        slices = Slices()
        while True:
            fact = await self.facts.get()
            try:
                self._hear(fact)
            except Exception:
                log.exception("a message from the agent of %r could not be used", fact.host)
                self.directives.put(fact.stream, Ended(StatusCode.INTERNAL, "the server failed"))
            await slices.breathe()

    def _hear(self, fact: Fact) -> None:
        agent, now = self.roster.agents.get(fact.host), self._leader.now()
        if isinstance(fact.body, wire.Register):
            self._register(fact, fact.body, agent, now)
        elif agent is None or agent.stream != fact.stream:
            return  # from a stream that has been refused or replaced
        elif isinstance(fact.body, wire.Report):
            self._report(agent, fact.body, now)
        elif isinstance(fact.body, wire.Answer):
            for event in self.roster.answered(agent, fact.body, now):
                self._log(event)
        else:
            self._dismiss(agent, None)

    def _register(self, fact: Fact, register: wire.Register, old: Agent | None, now: float) -> None:
        topology, host = self.governor.topology, fact.host
        if self._leader.status in (Status.DEPOSED, Status.STOPPED):
            self.directives.put(
                fact.stream, Ended(StatusCode.UNAVAILABLE, self._leader.status.value)
            )
        elif host not in topology.host_index:
            self.directives.put(
                fact.stream, Ended(StatusCode.NOT_FOUND, topology.no_gpu_host(host))
            )
        else:
            if old:
                self._dismiss(old, Ended(StatusCode.ABORTED, "another agent has registered for it"))
            self.roster.agents[host] = agent = Agent(host, fact.stream, register, now)
            self._push(agent)

    def _report(self, agent: Agent, report: wire.Report, now: float) -> None:
        governor, host = self.governor, agent.host
        known = dict(agent.plan.nics)
        for link in report.links:
            reading = link.gbps if link.HasField("gbps") else None, link.state
            if link.nic in known and agent.links.get(link.nic) != reading:
                agent.links[link.nic] = reading
                if reading[0] is not None and governor.report_link(host, link.nic, link.gbps):
                    self._hurry(_REST_BEFORE_FAULT)
                    self._to_save.set()
        for job in report.jobs:
            if governor.runs_on(job.id, host):
                governor.activity.report(job.id, host, _BUSY.get(job.activity), job.running)
        for intent in report.intents:
            if governor.runs_on(intent.job, host):
                governor.activity.expect(intent.job, now + intent.starts_in_s)
        if report.full:
            agent.last_full_report, agent.reported_at = report.SerializeToString(), now
            governor.heard_from(host)
            for event in self.roster.strayed(agent, report, now):
                self._log(event)
        elif report.jobs or report.intents:
            self._hurry(_REST_BEFORE_NEWS)

    def _log(self, event: Event) -> None:
        if len(self._events) < _MAX_UNSAVED_EVENTS:
            self._events.append(event)
            self._to_save.set()
        else:
            self.events_dropped += 1

    async def _save_forever(self) -> None:
        while await self._to_save.wait():
            self._to_save.clear()
            command = Observe(dict(self.governor.links.unsaved), list(self._events))
            try:
                await self._leader.execute(command)
            except Unavailable:
                self._to_save.set()
                await asyncio.sleep(_SAVE_AGAIN_S)
            else:
                self.governor.links.saved(command.link_gbps, self._leader.view.records)
                for _ in command.events:
                    self._events.popleft()
                await asyncio.sleep(TICK_S)  # a flapping link must not keep the database busy
