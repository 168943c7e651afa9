"""What one stream has yet to be told. It holds the latest state, and never a queue of samples."""

import functools
from collections import defaultdict
from collections.abc import Mapping

from interlock_agent.activity import JobState
from interlock_agent.enforcers.interface import Held, Result
from interlock_agent.hardware import Link
from interlock_agent.holding import Results
from interlock_agent.node import Status
from interlock_agent.text import clipped
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire

_ENFORCEMENT = {
    Held.ACCOUNTED: wire.ENFORCEMENT_ACCOUNTED,
    Held.WEIGHTED: wire.ENFORCEMENT_WEIGHTED,
    Held.CEILING: wire.ENFORCEMENT_CEILING,
}
_ROOM_BYTES = terms.MAX_MESSAGE_BYTES - 1024  # less the envelope


class Outbox:
    def __init__(self, status: Status) -> None:
        self.status = status
        self.figures: wire.Report | None = None
        """If there are any, the next report is a full one."""
        self.intents: dict[str, wire.CollectiveIntent] = {}
        """The latest of each job."""
        self._answered: tuple[int, Results] | None = None
        self._has_reported = False
        self._links: Mapping[str, Link] = {}
        self._downs = status.downs
        self._jobs: Mapping[str, JobState] = {}

    @property
    def has_news(self) -> bool:
        return self._owes_answer() or self._owes_report()

    def take(self) -> list[wire.ConnectRequest]:
        messages = []
        if self._owes_answer():
            self._answered = self.status.orders.pushes, self.status.results
            messages.append(wire.ConnectRequest())
            _fill_answer(messages[-1].answer, self.status)
        if self._owes_report():
            report = self._report()
            if report.full or report.links or report.jobs or report.intents:
                messages.append(wire.ConnectRequest(report=report))
        return messages

    def _owes_answer(self) -> bool:
        return self._answered != (self.status.orders.pushes, self.status.results)

    def _owes_report(self) -> bool:
        if self.figures is not None:
            return True
        status = self.status
        has_changed = (
            status.links != self._links or status.jobs != self._jobs or status.downs != self._downs
        )
        return self._has_reported and (has_changed or bool(self.intents))

    def _report(self) -> wire.Report:
        report, links, jobs = self.figures or wire.Report(), self.status.links, self.status.jobs
        is_full, downs = report.full, self.status.downs
        if is_full or links != self._links or downs != self._downs:
            news = [
                (nic, link)
                for nic, link in links.items()
                if is_full or link != self._links.get(nic) or downs.get(nic) != self._downs.get(nic)
            ]
            report.MergeFromString(_link_states(tuple(news), tuple(downs.items())))
        for job, state in jobs.items():
            if is_full or state != self._jobs.get(job):
                report.jobs.add(id=job, activity=state.activity, running=state.running)
        if self.intents:
            report.intents.extend(one for job, one in self.intents.items() if job in jobs)
        if is_full:
            _shed_detail(report)
        self.figures, self.intents, self._has_reported = None, {}, True
        self._links, self._downs, self._jobs = links, downs, jobs
        return report


@functools.lru_cache(maxsize=64)
def _link_states(links: tuple[tuple[str, Link], ...], downs: tuple[tuple[str, int], ...]) -> bytes:
    """A report with only these. They are the same from one full report to the next."""
    report, counts = wire.Report(), dict(downs)
    for nic, link in links:
        count = min(counts.get(nic, 0), 2**32 - 1)
        report.links.add(nic=nic, gbps=link.gbps, state=clipped(link.state), downs=count)
    return report.SerializeToString()


def first_problem(results: Results) -> str:
    """And how many more there are. Empty if there is none."""
    problems = [(place, result.problem) for place, result in results.items() if result.problem]
    if not problems:
        return ""
    (nic, lane), problem = problems[0]
    more = f" and {len(problems) - 1} more" if problems[1:] else ""
    return f"lane {lane} on {nic}{more}: {problem}"


def _fill_answer(answer: wire.Answer, status: Status) -> None:
    orders = status.orders
    answer.error = clipped(orders.refusal or first_problem(status.results))
    answer.version.cluster_id, answer.version.epoch, answer.version.sequence = orders.latest
    if orders.desired.version:
        answer.in_use.CopyFrom(orders.desired.push.version)
    alike: defaultdict[tuple[int, Result], list[str]] = defaultdict(list)
    for (nic, lane), result in status.results.items():
        alike[lane, result].append(nic)
    for (lane, result), nics in alike.items():
        room = min(terms.MAX_TEXT_BYTES, _ROOM_BYTES // 2 // len(alike))
        answer.results.add(
            nics=nics,
            lane=lane,
            enforcement=_ENFORCEMENT[result.held],
            ceiling_gbps=result.ceiling_gbps,
            problem=clipped(result.problem, room),
        )


def _shed_detail(report: wire.Report) -> None:
    """A message over the limit would end the stream, so what matters least is left out."""
    for detail in ("owners", "counters", "priorities"):
        if report.ByteSize() <= _ROOM_BYTES:
            return
        for nic in report.nics:
            nic.ClearField(detail)
