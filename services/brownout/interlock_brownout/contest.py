"""The running jobs and their loads, as the arrays that the allocator works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from interlock_admission.load import NO_LOAD, Load
from interlock_topology.arrays import Bools, Floats, Ints, ranges, sum_by

FLOOR_SHARE = 0.05
_LEAST_GUARANTEE_GBPS = 1e-6  # a job on hosts with no links has none, and a floor is never 0


class Bid(NamedTuple):
    """What one job asks. Rates are per GPU."""

    load: Load
    guarantee_gbps: float
    limit_gbps: float
    """The most that loans may bring it to."""
    priority: int
    reach_gbps: float = 0.0
    """The most that it could send, if that is more: its NICs may outrun its line rate."""


@dataclass(frozen=True, eq=False)
class Loads:
    """A sparse matrix, in order of job: what each job puts on each cut, for a rate of 1."""

    job: Ints
    cut: Ints
    per_gbps: Floats

    def where(self, keep: Bools) -> "Loads":
        index = np.flatnonzero(keep)
        return Loads(self.job[index], self.cut[index], self.per_gbps[index])

    def on_cuts(self, rates: Floats, cuts: int) -> Floats:
        return sum_by(self.cut, self.per_gbps * rates[self.job], cuts)


@dataclass(frozen=True, eq=False)
class Supply:
    """The fabric's capacity, as one contest sees it."""

    shared_gbps: Floats  # for each shared cut
    own_gbps: Floats  # for each job: the rate that the cuts which it has to itself allow


class Contest:
    """Cuts with the same loads count as their weakest, and a job's own cuts as a cap on it.

    That leaves a few hundred shared cuts of the 135,000 at full scale, numbered anew.
    """

    def __init__(self, bids: Sequence[Bid]) -> None:
        columns = zip(*bids, strict=True) if bids else ((),) * len(Bid._fields)
        loads, guarantees, limits, priorities, reaches = columns
        self.bids = bids
        self.guarantee_gbps: Floats = np.maximum(np.array(guarantees), _LEAST_GUARANTEE_GBPS)
        self.floor_gbps: Floats = self.guarantee_gbps * FLOOR_SHARE
        self.top_gbps: Floats = np.maximum(np.array(limits), self.guarantee_gbps)
        self.reach_gbps: Floats = np.maximum(np.array(reaches), self.top_gbps)
        self.priority: Ints = np.array(priorities, dtype=np.int64)

        self._bundle_start, bundled = _bundle(loads)
        is_shared = np.bincount(bundled.cut, minlength=len(self._bundle_start) - 1) > 1
        self._shared_bundles: Ints = np.flatnonzero(is_shared)
        self._own = bundled.where(~is_shared[bundled.cut])
        shared = bundled.where(is_shared[bundled.cut])
        self.shared = replace(shared, cut=(np.cumsum(is_shared) - 1)[shared.cut])

    def __len__(self) -> int:
        return len(self.bids)

    def supply(self, cut_gbps: Floats) -> Supply:
        weakest = np.minimum.reduceat(cut_gbps[: self._bundle_start[-1]], self._bundle_start[:-1])
        own = np.full(len(self), np.inf)
        np.minimum.at(own, self._own.job, weakest[self._own.cut] / self._own.per_gbps)
        return Supply(weakest[self._shared_bundles], own)

    def weakest_cut(self, shared: int, cut_gbps: Floats) -> int:
        """The fabric's cut that decides a shared one."""
        first, end = self._bundle_start[self._shared_bundles[shared] :][:2]
        return int(first + cut_gbps[first:end].argmin())

    def cut_off(self, supply: Supply) -> Bools:
        """The jobs that need a NIC or a cut which is down."""
        cut_off: Bools = supply.own_gbps == 0
        cut_off[self.shared.job[supply.shared_gbps[self.shared.cut] == 0]] = True
        return cut_off

    def contested(self, supply: Supply) -> Bools:
        """The jobs that share a cut which its jobs could overfill. No other needs holding back."""
        tight = self.shared.on_cuts(self.reach_gbps, len(supply.shared_gbps)) > supply.shared_gbps
        contested = np.zeros(len(self), dtype=bool)
        contested[self.shared.job[tight[self.shared.cut]]] = True
        return contested


def _bundle(loads: Sequence[Load]) -> tuple[Ints, Loads]:
    """Joins neighbouring cuts that carry just the same loads, as a domain's rails mostly do.

    Returns where each bundle starts, with the end of the last, and the loads on the bundles.
    """
    firsts, ends, per_gbps = zip(NO_LOAD.runs, *(load.runs for load in loads), strict=True)
    job = np.repeat(np.arange(len(loads)), list(map(len, firsts[1:])))
    first, end = np.concatenate(firsts), np.concatenate(ends)
    is_edge = np.zeros(end.max(initial=0) + 1, dtype=bool)
    is_edge[0] = is_edge[first] = is_edge[end] = True
    edges = np.flatnonzero(is_edge)
    bundle_at = np.empty(len(is_edge), dtype=np.int64)
    bundle_at[edges] = np.arange(len(edges))
    counts = bundle_at[end] - bundle_at[first]
    bundles = ranges(bundle_at[first], counts)
    return edges, Loads(job.repeat(counts), bundles, np.concatenate(per_gbps).repeat(counts))
