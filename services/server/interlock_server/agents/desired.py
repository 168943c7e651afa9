"""A host's plan, as its agent is sent it."""

import math
from functools import lru_cache

from interlock_admission.lanes import Lane, LaneTable
from interlock_control.loop.desired import HostPlan
from interlock_proto.v1 import agent_pb2 as wire


def push(plan: HostPlan, table: LaneTable, own: wire.DesiredState) -> bytes:
    """A ConnectResponse. Protobuf merges messages that are joined, so like hosts share a part."""
    return _shared_part(plan, table) + wire.ConnectResponse(desired=own).SerializeToString()


@lru_cache(maxsize=256)
def _shared_part(plan: HostPlan, table: LaneTable) -> bytes:
    desired = wire.DesiredState(
        nics=[wire.Nic(name=name, nominal_gbps=gbps) for name, gbps in plan.nics],
        jobs=[wire.HostJob(id=job.id, lane=_lane(job.lane), nics=job.nics) for job in plan.jobs],
        settings=[
            wire.LaneSetting(
                nics=nics,
                lane=_lane(lane),
                guarantee_gbps=rates.guarantee_gbps,
                ceiling_gbps=_finite(rates.ceiling_gbps),
                fallback_gbps=_finite(rates.fallback_gbps),
            )
            for nics, lane, rates in plan.settings
        ],
        lossless=table.lossless,
        unlimited_lane=_lane(table.unlimited) if table.unlimited else None,
    )
    return wire.ConnectResponse(desired=desired).SerializeToString()


def _lane(lane: Lane) -> wire.Lane:
    return wire.Lane(
        index=lane.index, dscp=lane.dscp, priority=lane.priority, service_level=lane.service_level
    )


def _finite(gbps: float) -> float | None:
    return gbps if gbps < math.inf else None
