"""The running jobs and their loads, as the arrays that the allocator works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interlock_admission.load import NO_LOAD, Load
from interlock_topology.arrays import Bools, Floats, Ints, sum_by

FLOOR_SHARE = 0.05
_LEAST_GUARANTEE_GBPS = 1e-6  # a job on hosts with no links has none, and a floor is never 0


class Bid(NamedTuple):
    """What one job asks. Rates are per GPU."""

    load: Load
    guarantee_gbps: float
    limit_gbps: float
    """The most that loans may bring it to."""
    priority: int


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
    """A cut that one job has to itself folds into a cap on that job. Most are NICs."""

    def __init__(self, bids: Sequence[Bid]) -> None:
        loads, guarantees, limits, priorities = zip(*bids, strict=True) if bids else ((),) * 4
        self.bids = bids
        self.guarantee_gbps: Floats = np.maximum(np.array(guarantees), _LEAST_GUARANTEE_GBPS)
        self.floor_gbps: Floats = self.guarantee_gbps * FLOOR_SHARE
        self.top_gbps: Floats = np.maximum(np.array(limits), self.guarantee_gbps)
        self.priority: Ints = np.array(priorities, dtype=np.int64)

        counts = np.array([len(load.cuts) for load in loads], dtype=np.int64)
        self._loaded = np.flatnonzero(counts)
        self._starts = (np.cumsum(counts) - counts)[self._loaded]
        self._cuts = np.concatenate([load.cuts for load in (NO_LOAD, *loads)])
        self._per_gbps = np.concatenate([load.per_gbps for load in (NO_LOAD, *loads)])

        is_shared = np.bincount(self._cuts) > 1
        self._shared_entries = entries = np.flatnonzero(is_shared[self._cuts])
        self.shared_cuts: Ints = np.flatnonzero(is_shared)
        self.shared = Loads(
            np.repeat(np.arange(len(bids)), counts)[entries],
            (np.cumsum(is_shared) - 1)[self._cuts[entries]],
            self._per_gbps[entries],
        )

    def __len__(self) -> int:
        return len(self.bids)

    def supply(self, cut_gbps: Floats) -> Supply:
        rates = cut_gbps[self._cuts] / self._per_gbps
        rates[self._shared_entries] = np.inf
        own = np.full(len(self), np.inf)
        own[self._loaded] = np.minimum.reduceat(rates, self._starts)
        return Supply(cut_gbps[self.shared_cuts], own)

    def cut_off(self, supply: Supply) -> Bools:
        """The jobs that need a NIC or a cut which is down."""
        cut_off: Bools = supply.own_gbps == 0
        cut_off[self.shared.job[supply.shared_gbps[self.shared.cut] == 0]] = True
        return cut_off

    def contested(self, supply: Supply) -> Bools:
        """The jobs that share a cut which its jobs could overfill. No other needs holding back."""
        tight = self.shared.on_cuts(self.top_gbps, len(self.shared_cuts)) > supply.shared_gbps
        contested = np.zeros(len(self), dtype=bool)
        contested[self.shared.job[tight[self.shared.cut]]] = True
        return contested
