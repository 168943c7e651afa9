"""Which rates and weights a NIC's traffic classes should have. Rates are kbit/s."""

import math
from collections.abc import Mapping, Sequence

from interlock_agent.enforcers.dcbnl import CLASSES, Settings
from interlock_agent.enforcers.interface import Lane, Limit

GBIT = 1_000_000
FINE_STEP = 100_000
HIGHEST_NARROW = 255 * GBIT
"""mlx5 keeps a rate as a count of fine steps, or else of Gbit/s, in 8 bits."""
HIGHEST_WIDE = 65_535 * FINE_STEP
"""Newer devices have 16."""
WIDTH_PROBE = 511 * GBIT
"""A driver that cuts it to 8 bits gets 255 Gbit/s, the most harmless of all wrong rates."""


def refusal(
    lane: Lane, lanes: Sequence[Lane], nic: Settings, cnp_priority: int, *, lossless: bool
) -> str:
    """Why the lane's traffic class must be left alone, if it must."""
    if problem := _misrouted(lane, nic):
        return problem
    if lossless and lane.priority not in nic.lossless_priorities:
        return f"priority {lane.priority} has no PFC, and the site is lossless"
    number = nic.class_of_priority[lane.priority]
    if number >= CLASSES:
        return f"priority {lane.priority} has no traffic class"
    if number == nic.class_of_priority[cnp_priority]:
        return (
            f"traffic class {number} also carries congestion notifications "
            f"(priority {cnp_priority}), which a ceiling would delay"
        )
    for other in lanes:
        if other != lane and _class_reached(other, nic) == number:
            return f"DSCP {lane.dscp} and DSCP {other.dscp} share traffic class {number}"
    return ""


def maxrate(ceiling_gbps: float, guarantee_gbps: float, highest: int) -> int:
    """A rate that the device keeps exactly. A loan is rounded down, and all else up.

    The driver would round everything down, and older ones wrap from 25.6 to 25.9 Gbit/s as well.
    """
    ceiling = max(round(ceiling_gbps * GBIT), 1)
    step = FINE_STEP if highest > HIGHEST_NARROW or ceiling <= 255 * FINE_STEP else GBIT
    below = ceiling // step * step
    if step == GBIT:
        below = max(below, 255 * FINE_STEP)
    if below and below >= min(ceiling, round(guarantee_gbps * GBIT)):
        return below
    return math.ceil(ceiling / step) * step


def shared_weights(weights: Mapping[int, int], guarantees: Mapping[int, float]) -> dict[int, int]:
    """Divides what these classes have between them by their guarantees. No other class changes."""
    sharing = {number: gbps for number, gbps in guarantees.items() if number in weights and gbps}
    pool = sum(weights[number] for number in sharing)
    if pool < len(sharing) or sum(weights.values()) != 100:
        return dict(weights)
    shares = dict.fromkeys(sharing, 1)  # at 0, a class would get only what the others leave
    for _ in range(pool - len(sharing)):
        neediest = max(sharing, key=lambda number: sharing[number] / (shares[number] + 0.5))
        shares[neediest] += 1
    return {**weights, **shares}


def probe_class(nic: Settings, limits: Sequence[Limit]) -> int:
    """Where a ceiling of 255 Gbit/s, for a moment, matters least."""
    in_use = {_class_reached(limit.lane, nic) for limit in limits}
    return min(
        range(max(number for number in nic.class_of_priority if number < CLASSES) + 1),
        key=lambda number: (
            number in nic.class_of_priority,
            number in in_use,
            nic.maxrates[number] != 0,
        ),
    )


def _priorities(lane: Lane, nic: Settings) -> set[int]:
    """Unmarked traffic has priority 0 with no entry at all."""
    return nic.priorities_of_dscp.get(lane.dscp, {0} if lane.dscp == 0 else set())


def _class_reached(lane: Lane, nic: Settings) -> int:
    return nic.class_of_priority[max(_priorities(lane, nic), default=0)]


def _misrouted(lane: Lane, nic: Settings) -> str:
    priorities = _priorities(lane, nic)
    if priorities == {lane.priority}:
        return ""
    if priorities:
        found = f"it maps DSCP {lane.dscp} to priority {' and '.join(map(str, sorted(priorities)))}"
    elif nic.priorities_of_dscp:
        found = f"its APP table has no entry for DSCP {lane.dscp}"
    else:
        found = "it does not trust DSCP"
    return f"{found}, and the lane needs dscp-prio {lane.dscp}:{lane.priority}"
