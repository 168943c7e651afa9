"""/v1/loop and /v1/lanes"""

from dataclasses import asdict

import numpy as np
from fastapi import APIRouter

from interlock import api
from interlock_admission.lanes import Lane, LaneTable
from interlock_control.commands import Freeze, SetLanes
from interlock_control.loop.drain import preview_drain
from interlock_server.rest import answers
from interlock_server.rest.access import Admin, Reader

router = APIRouter(tags=["enforcement"])


@router.get("/v1/loop")
async def get_loop(caller: Reader) -> api.Loop:
    """Whether ceilings may move, and the jobs that are under their guarantees."""
    sharing, frozen_at = caller.loop.governor.sharing, caller.leader.view.records.site.frozen_at
    short = (sharing.entrants.jobs[number] for number in np.flatnonzero(sharing.short).tolist())
    return api.Loop(
        frozen=frozen_at is not None,
        frozen_at=frozen_at,
        agents=len(caller.loop.roster.agents),
        throttled=[job.id for job in short if caller.sees(job.tenant.name)],
    )


@router.patch("/v1/loop")
async def freeze_loop(caller: Admin, patch: api.LoopPatch) -> api.Loop:
    """While it is frozen, ceilings stay as they are, and a new job gets its guarantee."""
    await caller.leader.execute(Freeze(patch.frozen, actor=caller.actor))
    return await get_loop(caller)


@router.post("/v1/loop/what-if")
async def what_if(caller: Reader, request: api.DrainRequest) -> api.DrainPreview:
    """What draining these links and switches would do, with every job busy. Changes nothing."""
    preview = preview_drain(caller.loop.governor.sharing, request.links, request.switches)
    return api.DrainPreview(
        links=preview.links,
        cuts=[api.CutChange(**asdict(cut)) for cut in preview.cuts],
        jobs=[
            api.Impact(
                job=impact.job.id,
                tenant=impact.job.tenant.name,
                priority=impact.job.bid.priority,
                gbps=impact.job.claim.gbps,
                before_gbps=impact.before_gbps,
                after_gbps=impact.after_gbps,
                throttle=answers.throttle(caller, impact.throttle),
            )
            for impact in preview.jobs
            if caller.sees(impact.job.tenant.name)
        ],
    )


@router.get("/v1/lanes")
async def get_lanes(caller: Reader) -> api.LaneTable:
    return api.LaneTable(**asdict(caller.leader.view.records.site.lanes))


@router.put("/v1/lanes")
async def set_lanes(caller: Admin, request: api.LaneTableRequest) -> api.LaneTable:
    """Replaces the table. Running jobs keep their lanes."""
    lanes = tuple(Lane(**fields) for fields in request.with_defaults())
    table = LaneTable(lanes, request.lossless, request.arbitrated)
    await caller.leader.execute(SetLanes(table, actor=caller.actor))
    return api.LaneTable(**asdict(table))
