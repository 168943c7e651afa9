"""Which jobs are idle and which still run, by what their hosts' agents say."""

from collections import defaultdict
from dataclasses import dataclass, field

_INTENT_LASTS_S = 2.0  # past its start; by then the NIC counters speak for the job


@dataclass(slots=True)
class _Hosts:
    busy: set[str] = field(default_factory=set)
    idle: set[str] = field(default_factory=set)
    running: set[str] = field(default_factory=set)


class Activity:
    """A job is idle when some host says so and none says otherwise. With no word it is busy."""

    def __init__(self) -> None:
        self._hosts: dict[str, _Hosts] = defaultdict(_Hosts)
        self._quiet: set[str] = set()
        self._expected_until: dict[str, float] = {}

    def report(self, job: str, host: str, busy: bool | None, running: bool) -> None:
        hosts = self._hosts[job]
        _mark(hosts.busy, host, busy is True)
        _mark(hosts.idle, host, busy is False)
        _mark(hosts.running, host, running)
        _mark(self._quiet, job, bool(hosts.idle) and not hosts.busy)

    def expect(self, job: str, starts_at: float) -> None:
        until = starts_at + _INTENT_LASTS_S
        self._expected_until[job] = max(until, self._expected_until.get(job, until))

    def lose(self, job: str, host: str) -> None:
        """The host's agent is gone, and could not tell if the job resumed."""
        if hosts := self._hosts.get(job):
            counted = host in hosts.busy or host in hosts.idle
            self.report(job, host, busy=True if counted else None, running=False)

    def forget(self, job: str) -> None:
        self._hosts.pop(job, None)
        self._quiet.discard(job)

    def is_running(self, job: str) -> bool:
        return job in self._hosts and bool(self._hosts[job].running)

    def idle(self, now: float) -> set[str]:
        self._expected_until = {job: at for job, at in self._expected_until.items() if at > now}
        return self._quiet - self._expected_until.keys()


def _mark(members: set[str], name: str, is_member: bool) -> None:
    if is_member:
        members.add(name)
    else:
        members.discard(name)
