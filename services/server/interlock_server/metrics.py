"""Prometheus metrics. Anyone may read them, so none names a tenant or a job."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from interlock_admission.reasons import Code
from interlock_control.records import JobState
from interlock_server.leader import Status
from interlock_server.service import Service

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="interlock", registry=self.registry)
        self.requests = Counter(
            "interlock_http_requests",
            "REST requests answered.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        self.streams_ended = Counter(
            "interlock_agent_streams_ended",
            "Agents' streams that the server ended or refused, or that their agents closed.",
            ["code"],
            registry=self.registry,
        )
        service.loop.on_tick = Histogram(
            "interlock_tick_duration_seconds",
            "Time for one tick of the loop, with its pushes.",
            buckets=_BUCKETS,
            registry=self.registry,
        ).observe
        service.leader.on_commit = Histogram(
            "interlock_commit_duration_seconds",
            "Time to commit one batch.",
            buckets=_BUCKETS,
            registry=self.registry,
        ).observe

    def collect(self) -> Iterator[Metric]:
        leader, loop, view = self._service.leader, self._service.loop, self._service.leader.view
        topology, sharing = view.records.fabric.topology, loop.governor.sharing
        degraded = view.records.link_gbps.keys() | view.records.observed_gbps.keys()
        for name, text, value in (
            ("ready", "1 if this server can decide.", leader.status is Status.READY),
            ("leader_epoch", "The epoch that fences its commits.", leader.store.epoch),
            ("gpus", "GPUs in the fabric.", topology.gpus.sum()),
            ("gpus_in_use", "GPUs that admitted jobs hold.", view.gpus_in_use.total()),
            ("hosts_held", "Hosts with a hold.", sum(map(topology.has_host, view.records.holds))),
            ("links_degraded", "Links down or slow.", len(degraded & topology.link_index.keys())),
            ("agents_connected", "Hosts with a live stream.", len(loop.roster.agents)),
            ("agents_failing", "Agents that hold less than they are asked.", loop.roster.failing()),
            (
                "loop_frozen",
                "1 while ceilings may not move.",
                view.records.site.frozen_at is not None,
            ),
            ("jobs_idle", "Jobs whose bandwidth may be lent.", (~sharing.busy).sum()),
            (
                "jobs_in_brownout",
                "Jobs under their guarantees.",
                (sharing.short & ~sharing.broken).sum(),
            ),
            ("jobs_broken", "Jobs that need a NIC or cut which is down.", sharing.broken.sum()),
        ):
            yield GaugeMetricFamily(f"interlock_{name}", text, value=float(value))

        text = "The loop's events that found no room while the database was away."
        yield CounterMetricFamily("interlock_events_dropped", text, value=loop.events_dropped)

        states = Tally(job.state for job in view.live.values())
        jobs = GaugeMetricFamily("interlock_jobs", "Jobs that are not released.", labels=["state"])
        for state in (JobState.QUEUED, JobState.ADMITTED):
            jobs.add_metric([state], states[state])
        yield jobs

        codes = Tally(reason.code for reason in map(view.reason, view.live.values()) if reason)
        waiting = GaugeMetricFamily("interlock_jobs_waiting", "Queued jobs.", labels=["reason"])
        for code in Code:
            waiting.add_metric([code], codes[code])
        yield waiting
