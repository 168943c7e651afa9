"""What is sent in each lane of a NIC that has jobs, and what is sent outside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from interlock_agent.counters import Meter
from interlock_agent.enforcers.interface import Lane
from interlock_proto import terms

_STRAY_SHARE = 0.01
_SUSTAINED_S = terms.FULL_REPORT_EVERY_S / 2
_CONTROL_PRIORITIES = (6, 7)  # congestion notifications, and NCCLX's control messages
_DSCP_VALUES_PER_PRIORITY = 8


class LaneTraffic:
    """Lasts for as long as the lanes that may be used on the NIC stay the same."""

    def __init__(self, lanes: frozenset[Lane]) -> None:
        self.lanes = lanes
        self._by_dscp: defaultdict[int | None, Meter] = defaultdict(Meter)
        self._by_priority: defaultdict[int, Meter] = defaultdict(Meter)
        self._whole = Meter()

    def read(
        self,
        by_dscp: Mapping[int | None, int | None],
        by_priority: Mapping[int, int | None],
        whole: int | None,
        now: float,
    ) -> None:
        """Running totals of bytes sent, from each source that there is."""
        for dscp in by_dscp.keys() | self._by_dscp.keys():
            self._by_dscp[dscp].read(by_dscp.get(dscp), now)
        for priority in by_priority.keys() | self._by_priority.keys():
            self._by_priority[priority].read(by_priority.get(priority), now)
        self._whole.read(whole, now)

    def gbps(self, lane: Lane) -> float | None:
        """By the finest counter that the lane has."""
        meter = self._by_dscp.get(lane.dscp) or self._by_priority.get(lane.priority) or self._whole
        return meter.gbps

    def strays(self, nominal_gbps: float) -> Iterator[tuple[str, float]]:
        """Where, and at what mean rate since it was last asked."""
        for where, meter in self._outside_lanes():
            rate = meter.close_window() if meter.window_s >= _SUSTAINED_S else None
            if rate and rate.mean_gbps > _STRAY_SHARE * nominal_gbps:
                yield where, rate.mean_gbps

    def _outside_lanes(self) -> Iterator[tuple[str, Meter]]:
        dscps = {lane.dscp for lane in self.lanes}
        if self._by_dscp.keys() >= dscps:  # or else "all other traffic" would include a lane's
            for dscp, meter in self._by_dscp.items():
                if dscp is None:
                    yield "a DSCP of no lane", meter
                elif not (
                    dscp in dscps or dscp // _DSCP_VALUES_PER_PRIORITY in _CONTROL_PRIORITIES
                ):
                    yield f"DSCP {dscp}", meter
            return
        allowed = {*_CONTROL_PRIORITIES, *(lane.priority for lane in self.lanes)}
        for priority, meter in sorted(self._by_priority.items()):
            if priority not in allowed:
                yield f"priority {priority}", meter
