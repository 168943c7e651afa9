"""Ceilings, lending and brownout, as one function from capacities to a rate for each job.

1. Floors are set aside first.
2. Guarantees are met from the highest priority down. Within one, jobs rise by the same fraction
   of their guarantees, each until a cut of its own fills.
3. What is left is lent, by max-min weighted by guarantee.
4. An idle job keeps what rule 2 gives it when all are busy, and the others borrow all of that
   but its floor.
"""

from dataclasses import dataclass

import numpy as np

from interlock_brownout.contest import Contest, Supply
from interlock_topology.arrays import Bools, Floats, Ints

OWN_CUT = -1
_ROUNDING = 1e-7  # relative: on a cut that is booked exactly full, no guarantee is short


@dataclass(frozen=True, eq=False)
class Allocation:
    """One of each for every job. Rates are per GPU."""

    rate_gbps: Floats
    assured_gbps: Floats
    """What it can count on without loans. Below its guarantee, it is in a brownout."""
    stopped_by: Ints
    """In a brownout, the shared cut that holds it down, or OWN_CUT."""


def allocate(contest: Contest, supply: Supply, busy: Bools) -> Allocation:
    everyone = np.ones(len(contest), dtype=bool)
    assured, stopped_by = _meet_guarantees(contest, supply, everyone)
    if busy.all():
        met = assured
    else:
        met, stopped_now = _meet_guarantees(contest, supply, busy)
        # Where an idle job frees a high priority, that can take more from a low one elsewhere.
        worse = busy & (met < assured)
        assured, stopped_by = (
            np.where(worse, met, assured),
            np.where(worse, stopped_now, stopped_by),
        )
    lent, _ = _fill(contest, supply, met, np.where(busy, contest.top_gbps, met))
    return Allocation(np.where(busy, lent, assured), assured, stopped_by)


def stretch(contest: Contest, supply: Supply, rates: Floats, busy: Bools) -> Floats:
    """What each job may send: its rate, and past its line rate whatever nobody else can use."""
    could_send_more = busy & (contest.reach_gbps > contest.top_gbps)
    if not could_send_more.any():
        return rates
    used = np.where(busy, rates, contest.floor_gbps)
    most, _ = _fill(contest, supply, used, np.where(could_send_more, contest.reach_gbps, used))
    return np.where(busy, most, rates)


def _meet_guarantees(contest: Contest, supply: Supply, busy: Bools) -> tuple[Floats, Ints]:
    guarantee, shared = contest.guarantee_gbps, contest.shared
    wanted = np.where(busy, np.minimum(guarantee, supply.own_gbps), 0.0)
    wanted = np.maximum(wanted, contest.floor_gbps)
    short = shared.on_cuts(wanted, len(supply.shared_gbps)) > supply.shared_gbps * (1 + _ROUNDING)
    at_risk = np.zeros(len(contest), dtype=bool)
    at_risk[shared.job[short[shared.cut]]] = True

    rates = np.where(at_risk, contest.floor_gbps, wanted)
    stopped_by = np.full(len(contest), OWN_CUT)
    for priority in np.unique(contest.priority[at_risk])[::-1]:
        turn = at_risk & (contest.priority == priority)
        rates, stopped = _fill(contest, supply, rates, np.where(turn, wanted, rates), short)
        stopped_by[turn] = stopped[turn]
    return np.where(rates >= guarantee * (1 - _ROUNDING), guarantee, rates), stopped_by


def _fill(
    contest: Contest, supply: Supply, rates: Floats, targets: Floats, binding: Bools | None = None
) -> tuple[Floats, Ints]:
    """Raises jobs towards their targets, by equal fractions of their guarantees, until cuts fill.

    Each round settles every cut that is the tightest for all the jobs still rising on it, and not
    only the tightest of all, so that there are a few rounds and not one for each cut.
    """
    weight, cuts = contest.guarantee_gbps, len(supply.shared_gbps)
    targets = np.maximum(np.minimum(targets, supply.own_gbps), rates)
    loads = contest.shared
    if binding is None:
        binding = loads.on_cuts(targets, cuts) > supply.shared_gbps
    loads = loads.where(binding[loads.cut])
    left = supply.shared_gbps - loads.on_cuts(rates, cuts)
    wanted = (targets - rates) / weight
    rise = wanted.copy()
    stopped_by = np.full(len(contest), OWN_CUT)

    loads = loads.where(wanted[loads.job] > 0)
    while len(loads.job):
        demand = loads.on_cuts(weight, cuts)
        offered = np.maximum(left[loads.cut], 0.0) / demand[loads.cut]
        level = wanted.copy()
        np.minimum.at(level, loads.job, offered)
        not_tightest = np.zeros(cuts, dtype=bool)
        not_tightest[loads.cut[level[loads.job] < offered]] = True
        full = loads.where(~not_tightest[loads.cut])

        # What a cut offers only grows as others settle, so a job that has all it wants is done.
        settled = level == wanted
        settled[full.job] = True
        stopped_by[full.job] = full.cut
        done = loads.where(settled[loads.job])
        rise[done.job] = level[done.job]
        left -= done.on_cuts(rise * weight, cuts)
        loads = loads.where(~settled[loads.job])
    return np.where(rise == wanted, targets, rates + rise * weight), stopped_by
