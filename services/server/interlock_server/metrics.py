"""Prometheus metrics. Anyone may read them, so none names a tenant or a job."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from interlock_admission.reasons import Code
from interlock_control.records import JobState
from interlock_server.leader import Leader, Status

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="interlock", registry=self.registry)
        self.requests = Counter(
            "interlock_http_requests",
            "REST requests answered.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        leader.on_commit = Histogram(
            "interlock_commit_duration_seconds",
            "Time to commit one batch.",
            buckets=_BUCKETS,
            registry=self.registry,
        ).observe

    def collect(self) -> Iterator[Metric]:
        leader, view = self._leader, self._leader.view
        topology = view.records.fabric.topology
        for name, text, value in (
            ("ready", "1 if this server can decide.", leader.status is Status.READY),
            ("leader_epoch", "The epoch that fences its commits.", leader.store.epoch),
            ("gpus", "GPUs in the fabric.", topology.gpus.sum()),
            ("gpus_in_use", "GPUs that admitted jobs hold.", view.gpus_in_use.total()),
            ("hosts_held", "Hosts with a hold.", sum(map(topology.has_host, view.records.holds))),
            (
                "links_degraded",
                "Links that are down or slow.",
                len(view.records.link_gbps.keys() & topology.link_index.keys()),
            ),
        ):
            yield GaugeMetricFamily(f"interlock_{name}", text, value=float(value))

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
