"""Which push the agent follows, and what that means once the server is gone."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from interlock_agent.desired import (
    Desired,
    Malformed,
    Setting,
    Version,
    Watches,
    parse,
    parse_watchlist,
)
from interlock_agent.enforcers.interface import Limit
from interlock_proto.v1 import agent_pb2 as wire

GRACE_S = 10.0
"""For how long ceilings outlast the server, which is long enough for it to restart."""

Limits = Mapping[str, tuple[Limit, ...]]
"""By NIC. One without limits is absent."""


@dataclass(frozen=True, slots=True)
class Orders:
    desired: Desired = field(default_factory=Desired)
    run_out_at: float = math.inf
    """When the ceilings go to their fallbacks."""
    pushes: int = 0
    """How many have come, whether followed or not."""
    latest: Version = field(default_factory=Version)
    refusal: str = ""
    """Why the latest is not followed."""
    watches: Watches = ()
    """From the last push that had a watchlist."""

    def after(self, push: wire.DesiredState, now: float) -> "Orders":
        version, highest, watches = Version.of(push), self.desired.version, self.watches
        if highest and version.is_below(highest):
            refusal = (
                f"epoch {version.epoch}, sequence {version.sequence} is stale: this agent has "
                f"seen epoch {highest.epoch}, sequence {highest.sequence}"
            )
        else:
            try:
                if push.HasField("watchlist"):  # it may not come again, even after a NACK
                    watches = parse_watchlist(push.watchlist.SerializeToString())
                    push = _without_watchlist(push)
                return Orders(parse(push), math.inf, self.pushes + 1, version, watches=watches)
            except Malformed as error:
                refusal = f"the push is malformed: {error}"
        # A server that cannot be followed is as good as gone.
        lapsing = self.running_out(now + GRACE_S)
        return replace(
            lapsing, pushes=self.pushes + 1, latest=version, refusal=refusal, watches=watches
        )

    def running_out(self, at: float) -> "Orders":
        return replace(self, run_out_at=at) if at < self.run_out_at else self

    def limits(self, in_force: Limits, ended_jobs: Container[str], now: float) -> Limits:
        if now >= self.run_out_at:
            return _fallbacks(self.desired, ended_jobs)
        limits: dict[str, tuple[Limit, ...]] = {}
        for nics, limit, _ in self.desired.settings:
            for nic in nics:
                limits[nic] = (*limits.get(nic, ()), limit)
        if self.desired.provisional:
            return {nic: without_raises(new, in_force.get(nic, ())) for nic, new in limits.items()}
        return limits


def _without_watchlist(push: wire.DesiredState) -> wire.DesiredState:
    """A push is kept, and its watchlist would be most of it. Clearing a field frees nothing."""
    copy = wire.DesiredState()
    copy.CopyFrom(push)
    copy.ClearField("watchlist")
    return wire.DesiredState.FromString(copy.SerializeToString())


def without_raises(new: tuple[Limit, ...], old: tuple[Limit, ...]) -> tuple[Limit, ...]:
    """The new limits, but with the old ceiling wherever that is lower."""
    kept = list(new)
    for before in old:
        for index, limit in enumerate(new):
            if _height(before) < _height(limit) and before.lane == limit.lane:
                kept[index] = Limit(limit.lane, limit.guarantee_gbps, before.ceiling_gbps)
    return tuple(kept)


def has_cut(new: tuple[Limit, ...], old: tuple[Limit, ...]) -> bool:
    for limit in new:
        ceiling = math.inf
        for before in old:
            if before.lane.index == limit.lane.index:
                ceiling = _height(before)
        if _height(limit) < ceiling:
            return True
    return False


def _height(limit: Limit) -> float:
    return limit.ceiling_gbps or math.inf


def _fallbacks(desired: Desired, ended_jobs: Container[str]) -> Limits:
    def is_deserted(setting: Setting, nic: str) -> bool:
        users = (job for job in desired.jobs if job.lane == setting.limit.lane and nic in job.nics)
        endings = [job.id in ended_jobs for job in users]
        return bool(endings) and all(endings)

    limits: dict[str, tuple[Limit, ...]] = {}
    for setting in desired.settings:
        limit = replace(setting.limit, ceiling_gbps=setting.fallback_gbps)
        for nic in setting.nics:
            if not is_deserted(setting, nic):
                limits[nic] = (*limits.get(nic, ()), limit)
    return limits
