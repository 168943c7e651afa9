"""A push of desired state, checked and in the agent's own terms."""

import functools
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from interlock_agent.enforcers.interface import Lane, Limit
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire

_DSCP_VALUES = 64
_PRIORITIES = 8
_MOST_WATCHES = 64


class Malformed(Exception):
    """The message goes back to the server, in a NACK."""


class Version(NamedTuple):
    cluster_id: str = ""
    epoch: int = 0
    sequence: int = 0

    @classmethod
    def of(cls, push: wire.DesiredState) -> "Version":
        version = push.version
        return cls(version.cluster_id, version.epoch, version.sequence)

    def is_below(self, other: "Version") -> bool:
        return self.cluster_id == other.cluster_id and self < other


class Job(NamedTuple):
    id: str
    lane: Lane
    nics: tuple[str, ...]


class Setting(NamedTuple):
    nics: tuple[str, ...]
    limit: Limit
    fallback_gbps: float | None


class Watch(NamedTuple):
    name: str
    counters: tuple[str, ...]
    more_than: float
    within_s: float


Watches = tuple[Watch, ...]


@dataclass(frozen=True, slots=True)
class Desired:
    version: Version | None = None
    nics: Mapping[str, float] = field(default_factory=dict)
    """Each one's nominal rate."""
    jobs: tuple[Job, ...] = ()
    settings: tuple[Setting, ...] = ()
    lossless: bool = False
    unlimited_lane: Lane | None = None
    provisional: bool = False
    push: wire.DesiredState = field(default_factory=wire.DesiredState)
    """As it came, which is how it is saved."""


def parse(push: wire.DesiredState) -> Desired:
    if not push.HasField("version"):
        raise Malformed("it has no version")
    nics = {
        sys.intern(nic.name): _rate(nic.nominal_gbps, "a NIC's nominal rate") for nic in push.nics
    }
    jobs = tuple(Job(job.id, _lane(job.lane), _known(job.nics, nics)) for job in push.jobs)
    settings = tuple(_setting(setting, nics) for setting in push.settings)
    if len(nics) < len(push.nics):
        raise Malformed("it names a NIC twice")
    if len({job.id for job in jobs}) < len(jobs):
        raise Malformed("it names a job twice")
    lanes = [(nic, setting.limit.lane.index) for setting in settings for nic in setting.nics]
    if len(set(lanes)) < len(lanes):
        raise Malformed("it sets one lane twice on one NIC")
    unlimited = _lane(push.unlimited_lane) if push.HasField("unlimited_lane") else None
    return Desired(
        Version.of(push), nics, jobs, settings, push.lossless, unlimited, push.provisional, push
    )


@functools.lru_cache(maxsize=8)
def parse_watchlist(serialised: bytes) -> Watches:
    """From bytes, so that emulated hosts share one."""
    watches = wire.Watchlist.FromString(serialised).watches
    if len(watches) > _MOST_WATCHES:
        raise Malformed(f"it has over {_MOST_WATCHES} watches")
    if len({watch.name for watch in watches}) < len(watches):
        raise Malformed("it names a watch twice")
    for watch in watches:
        if not 0 < len(watch.name.encode()) <= terms.MAX_TEXT_BYTES:
            raise Malformed("a watch's name is empty or too long")
        if not (watch.more_than >= 0 and 0 < watch.within_s < math.inf):
            raise Malformed(
                f"no counter can be watched for over {watch.more_than:g} in {watch.within_s:g} s"
            )
    return tuple(
        Watch(watch.name, tuple(dict.fromkeys(watch.counters)), watch.more_than, watch.within_s)
        for watch in watches
    )


def _setting(setting: wire.LaneSetting, nics: Mapping[str, float]) -> Setting:
    ceiling = fallback = None
    if setting.HasField("ceiling_gbps"):
        ceiling = _rate(setting.ceiling_gbps, "a ceiling")
    if setting.HasField("fallback_gbps"):
        fallback = _rate(setting.fallback_gbps, "a fallback")
    guarantee = setting.guarantee_gbps and _rate(setting.guarantee_gbps, "a guarantee")
    limit = Limit(_lane(setting.lane), guarantee, ceiling)
    return Setting(_known(setting.nics, nics), limit, fallback)


def _rate(gbps: float, what: str) -> float:
    if not 0 < gbps < math.inf:
        raise Malformed(f"{what} is {gbps:g}, which is not a positive rate")
    return gbps


def _lane(lane: wire.Lane) -> Lane:
    if lane.dscp >= _DSCP_VALUES or lane.priority >= _PRIORITIES:
        raise Malformed(f"no lane can have DSCP {lane.dscp} and priority {lane.priority}")
    return Lane(lane.index, lane.dscp, lane.priority)


def _known(names: Iterable[str], nics: Mapping[str, float]) -> tuple[str, ...]:
    listed = tuple(map(sys.intern, names))
    for name in listed:
        if name not in nics:
            raise Malformed(f"it uses the NIC {name!r}, which it does not list")
    return listed
