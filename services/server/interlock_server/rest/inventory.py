"""/v1/fabric, /v1/hosts and /v1/links"""

import asyncio
import gzip

from fastapi import APIRouter, Request, Response

from interlock import api
from interlock_control.commands import LiftHold, PlaceHold, ReplaceFabric, SetLink
from interlock_control.inventory import find_holds
from interlock_server import fabrics
from interlock_server.rest import answers
from interlock_server.rest.access import Admin, Reader, Scheduler
from interlock_server.rest.gate import read_body
from interlock_server.rest.problems import Problem
from interlock_topology.errors import InputError
from interlock_topology.formats.text import MAX_FILE_BYTES

router = APIRouter(tags=["fabric"])

_FILE = {"content": {"application/json": {"schema": {"type": "object"}}}}
_one_upload_at_a_time, _one_download_at_a_time = asyncio.Lock(), asyncio.Lock()


@router.get("/v1/fabric", response_class=Response, responses={200: _FILE})
async def get_fabric(caller: Reader, request: Request) -> Response:
    """The fabric file, with nominal rates and every link's id."""
    document = caller.leader.view.records.fabric.document
    headers = {"Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["Content-Encoding"] = "gzip"
    else:
        async with _one_download_at_a_time:  # so that each is paid for before the next is made
            caller.visit.confirm()
            document = await asyncio.to_thread(gzip.decompress, document)
    return Response(document, headers=headers, media_type="application/json")


@router.put("/v1/fabric", openapi_extra={"requestBody": {"required": True, **_FILE}})
async def replace_fabric(caller: Admin, request: Request, force: bool = False) -> api.FabricSummary:
    """Replaces the fabric while jobs run, keeping link rates and holds.

    The body is in any format that `interlock fabric show` reads, and may be gzipped.
    """
    data = await read_body(request, MAX_FILE_BYTES)
    async with _one_upload_at_a_time:
        try:
            fabric, summary = await fabrics.in_subprocess(fabrics.prepare_upload, data)
        except InputError as error:
            raise Problem(422, "invalid_fabric", str(error)) from None
        await caller.leader.execute(ReplaceFabric(fabric, force, actor=caller.actor))
    return api.FabricSummary(**summary)


@router.get("/v1/hosts/{name}")
async def get_host(caller: Reader, name: str) -> api.Host:
    find_holds(caller.leader.view.records, name)
    return answers.host(caller, name)


@router.put("/v1/hosts/{name}/holds/{owner}")
async def place_hold(
    caller: Scheduler, name: str, owner: api.Name, request: api.HoldRequest
) -> api.Host:
    """Keeps new jobs off the host. Those on it go on."""
    await caller.leader.execute(PlaceHold(name, owner, request.cause, actor=caller.actor))
    return answers.host(caller, name)


@router.delete("/v1/hosts/{name}/holds/{owner}")
async def lift_hold(caller: Scheduler, name: str, owner: str) -> api.Host:
    """Lifts this owner's hold, and leaves the others. Safe to repeat."""
    await caller.leader.execute(LiftHold(name, owner, actor=caller.actor))
    return answers.host(caller, name)


@router.get("/v1/links/{link_id:path}")
async def get_link(caller: Reader, link_id: str) -> api.Link:
    return answers.link(caller, link_id)


@router.patch("/v1/links/{link_id:path}")
async def set_link(caller: Admin, link_id: str, patch: api.LinkPatch) -> api.Link:
    """Sets the link's current rate, on the operator's word. A lower one from its agent stands."""
    link = answers.link(caller, link_id)
    unwatched = caller.loop.roster.agents.keys().isdisjoint((link.a, link.b))
    await caller.leader.execute(SetLink(link_id, patch.gbps, unwatched, actor=caller.actor))
    return answers.link(caller, link_id)
