"""/v1/events: the audit trail, by cursor or as a stream."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse

from interlock import api
from interlock_server.metering import metered
from interlock_server.rest import answers
from interlock_server.rest.access import Caller, Reader
from interlock_server.rest.parameters import Limit, Wait
from interlock_server.store import StoreError
from interlock_server.watch import ANY_EVENT

router = APIRouter(tags=["events"])

_KEEP_ALIVE_S = 15.0
_STREAM_PAGE = 500
_MOST_FOR_A_QUERY_S = 0.25  # the rest may be a wait for the database, which is not its doing
_LAST_SEQUENCE = 2**63 - 1

After = Annotated[int, Query(ge=0, le=_LAST_SEQUENCE, description="A sequence number.")]


@router.get("/v1/events")
async def list_events(
    caller: Reader,
    after: After = 0,
    tenant: api.Name | None = None,
    job: api.Name | None = None,
    limit: Limit = 100,
    wait: Wait = 0,
) -> api.EventPage:
    """In order and without gaps. With `wait`, answers as soon as there is one."""
    return await _next_page(caller, after, _tenant(caller, tenant), job, limit, wait)


@router.get(
    "/v1/events/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def stream_events(
    caller: Reader,
    after: After = 0,
    tenant: api.Name | None = None,
    job: api.Name | None = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LAST_SEQUENCE)] = None,
) -> StreamingResponse:
    """The same as server-sent events. A client that reconnects goes on from Last-Event-ID."""
    start = after if last_event_id is None else last_event_id
    return StreamingResponse(
        _stream(caller, start, _tenant(caller, tenant), job),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


def _tenant(caller: Caller, asked: str | None) -> str | None:
    if asked is not None:
        caller.require_tenant(asked)
    return asked or caller.tenant


async def _stream(
    caller: Caller, after: int, tenant: str | None, job: str | None
) -> AsyncIterator[str]:
    while not caller.leader.watch.closed and not caller.is_revoked():
        try:
            reading = _next_page(caller, after, tenant, job, _STREAM_PAGE, _KEEP_ALIVE_S)
            page = await metered(reading, caller.visit.charge_time)
        except StoreError:
            return
        after = page.next_after
        events = (f"id: {item.sequence}\ndata: {item.model_dump_json()}\n\n" for item in page.items)
        yield "".join(events) or ": still here\n\n"
        await asyncio.sleep(caller.visit.pause_s())


async def _next_page(
    caller: Caller, after: int, tenant: str | None, job: str | None, limit: int, wait_s: float
) -> api.EventPage:
    leader, subject = caller.leader, job and f"job:{job}"
    deadline = leader.now() + wait_s
    asked_after = after
    while not caller.is_revoked():
        after = max(after, leader.view.pruned_through)
        until, recent = leader.view.last_event, leader.view.recent_events(after)
        if recent is None:
            began = leader.now()  # commits share the thread that runs this
            found = await leader.store.events(after, until, limit, tenant, subject)
            caller.visit.charge_time(min(leader.now() - began, _MOST_FOR_A_QUERY_S))
        else:
            found = [
                (sequence, event)
                for sequence, event in recent
                if tenant in (None, event.tenant) and subject in (None, event.subjects[0])
            ][:limit]
        after = found[-1][0] if len(found) == limit else max(after, until)
        pruned = leader.view.pruned_through
        if found or pruned > asked_after:
            items = [answers.event(caller, *pair) for pair in found if pair[0] > pruned]
            missed = pruned if pruned > asked_after else None
            return api.EventPage(items=items, next_after=max(after, pruned), pruned_through=missed)
        caught_up = leader.view.last_event == until
        if caught_up and not await leader.watch.wait(ANY_EVENT, deadline - leader.now()):
            break
    return api.EventPage(items=[], next_after=after)
