"""Says of each trial whether it was good, and if not, which of its parts could be why.

A part that has done in some trial what this one failed to do is not the cause.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from interlock_diagnosis.preflight.layout import Layout, Part
from interlock_diagnosis.preflight.trials import Benchmark, Trial
from interlock_topology.topology import NVLINK

THRESHOLD = 0.95


@dataclass(frozen=True)
class Standard:
    threshold: float = THRESHOLD
    peak: float | None = None
    """GB/s. Without one, a result is compared with its peers'."""
    can_retest: bool = False
    """Then it takes more evidence to be blamed, since more can be had."""


class Fault(StrEnum):
    WRONG_SUMS = "wrong_sums"
    FAILED = "failed"
    SLOW = "slow"


class Peers(NamedTuple):
    """Results that should be equal."""

    benchmark: Benchmark
    gpu_types: tuple[str, ...]
    distance: int
    host_gbps: float
    path_gbps: float
    """Less than `host_gbps` where uplinks were built for less than one host."""

    @property
    def task(self) -> tuple[Benchmark, tuple[str, ...], bool]:
        """A speed proves as much at any distance, unless it was reached without a NIC."""
        return self.benchmark, self.gpu_types, self.distance == NVLINK


class Reference(NamedTuple):
    busbw: float
    runs: int
    in_every_run: frozenset[Part]
    """These were compared only with themselves."""


@dataclass(frozen=True, eq=False)
class Grade:
    trial: Trial
    parts: frozenset[Part]
    fault: Fault | None
    suspects: frozenset[Part] = frozenset()
    cleared: frozenset[Part] = frozenset()
    peers: Peers | None = None
    """Of its worst benchmark, as is `share`."""
    share: float = 0
    """Of the reference."""


def grade(
    trials: Sequence[Trial], layout: Layout, standard: Standard
) -> tuple[list[Grade], dict[Peers, Reference]]:
    parts: dict[Trial, frozenset[Part]] = {
        trial: frozenset((*trial.hosts, *layout.crossed(*trial.hosts))) for trial in trials
    }
    results = {
        trial: _results(trial, parts[trial], layout, standard)
        for trial in trials
        if not (trial.failure or trial.wrong_sums)
    }
    worked = {part for trial in results for part in parts[trial]}
    reached: defaultdict[object, float] = defaultdict(float)
    groups = defaultdict(list)
    for trial, own in results.items():
        for peers, busbw in own.items():
            groups[peers].append((parts[trial], busbw))
            for part in parts[trial]:
                reached[part, peers.task] = max(reached[part, peers.task], busbw)
    references = {peers: _reference(peers, group, standard) for peers, group in groups.items()}
    used_nics = {host for trial in trials if layout.distance(*trial.hosts) for host in trial.hosts}

    def grade_one(trial: Trial) -> Grade:
        own = parts[trial]
        if trial not in results:
            fault = Fault.WRONG_SUMS if trial.wrong_sums else Fault.FAILED
            return Grade(trial, own, fault, suspects=own - worked)
        shares = {
            peers: busbw / references[peers].busbw
            for peers, busbw in results[trial].items()
            if references[peers].busbw
        }
        if not shares:
            return Grade(trial, own, None)
        peers = min(shares, key=shares.__getitem__)
        if shares[peers] < standard.threshold:
            best = references[peers].busbw
            suspects = frozenset(
                part for part in own if reached[part, peers.task] / best < standard.threshold
            )
            return Grade(trial, own, Fault.SLOW, suspects, peers=peers, share=shares[peers])
        cleared = own - frozenset.intersection(*(references[one].in_every_run for one in shares))
        if peers.distance == NVLINK:
            cleared -= used_nics
        return Grade(trial, own, None, cleared=cleared, peers=peers, share=shares[peers])

    return list(map(grade_one, trials)), references


def _results(
    trial: Trial, parts: frozenset[Part], layout: Layout, standard: Standard
) -> dict[Peers, float]:
    types = tuple(sorted({layout.kind(host)[0] or "" for host in trial.hosts} - {""}))
    distance = layout.distance(*trial.hosts)
    rates = min(map(layout.capacity_gbps, trial.hosts)), min(map(layout.capacity_gbps, parts))
    measured = list(trial.busbw.items())
    if standard.peak and measured:  # it is the log's, whichever collective reached it
        fastest, busbw = max(measured, key=lambda item: item[1])
        measured = [(Benchmark(ranks=fastest.ranks, gpus=fastest.gpus), busbw)]
    return {Peers(benchmark, types, distance, *rates): busbw for benchmark, busbw in measured}


def _reference(
    peers: Peers, results: Sequence[tuple[frozenset[Part], float]], standard: Standard
) -> Reference:
    """The median of the fast results, so it takes only a quarter of the hosts to be healthy."""
    if standard.peak:
        share = peers.path_gbps / peers.host_gbps
        return Reference(standard.peak * share, len(results), frozenset())
    best: defaultdict[str, float] = defaultdict(float)  # by host, as suspects are tested more often
    for parts, busbw in results:
        for host in (part for part in parts if isinstance(part, str)):
            best[host] = max(best[host], busbw)
    upper_quartile = sorted(best.values(), reverse=True)[(len(best) - 1) // 4]
    fast = upper_quartile * (1 + standard.threshold) / 2
    uses = Counter(part for parts, _ in results for part in parts)
    return Reference(
        median(busbw for _, busbw in results if busbw >= fast),
        len(results),
        frozenset(part for part, count in uses.items() if count == len(results)),
    )
