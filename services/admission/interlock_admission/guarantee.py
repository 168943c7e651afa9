"""The rate that a job is promised."""

from typing import TypeVar

from interlock_admission.demand import DEFAULT_MAX_SLOWDOWN, Demand
from interlock_topology.arrays import Floats

Rate = TypeVar("Rate", float, Floats)


def default_guarantee(demand: Demand, line_gbps: float, alone_gbps: Rate) -> Rate:
    """The lowest rate that keeps a step within `max_slowdown` of the step at `alone_gbps`.

    This is step(rate) = (1 + slowdown) * step(alone) solved for the rate, where
    step(rate) = (1 - f) + f * line / rate.
    """
    f = demand.communicating
    slowdown = DEFAULT_MAX_SLOWDOWN if demand.max_slowdown is None else demand.max_slowdown
    alone_share = alone_gbps / line_gbps if line_gbps else alone_gbps
    return alone_gbps / (1 + slowdown + slowdown * (1 - f) / f * alone_share)
