"""Why a job is under its guarantee: which cut, which links, and who goes first there."""

from dataclasses import dataclass

import numpy as np

from interlock_brownout.allocator import OWN_CUT, Allocation
from interlock_brownout.contest import Contest
from interlock_topology.arrays import Floats


@dataclass(frozen=True, slots=True)
class Cause:
    cut: int
    ahead: tuple[tuple[int, float], ...] = ()
    """Each job of a higher priority on that cut, with its Gbit/s there; the largest first."""


def find_cause(contest: Contest, allocation: Allocation, cut_gbps: Floats, job: int) -> Cause:
    """A cut that is down is the cause, whatever else is full. NICs come first among those."""
    load = contest.bids[job].load
    alone_gbps = cut_gbps[load.cuts] / load.per_gbps
    shared = int(allocation.stopped_by[job])
    if shared == OWN_CUT or alone_gbps.min() == 0:
        return Cause(int(load.cuts[alone_gbps.argmin()]))
    there = contest.shared.where(contest.shared.cut == shared)
    ahead = there.where(contest.priority[there.job] > contest.priority[job])
    gbps = ahead.per_gbps * allocation.assured_gbps[ahead.job]
    order = np.argsort(-gbps, kind="stable")
    return Cause(
        contest.weakest_cut(shared, cut_gbps),
        tuple(zip(ahead.job[order].tolist(), gbps[order].tolist(), strict=True)),
    )
