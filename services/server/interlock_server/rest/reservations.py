"""/v1/reservations"""

from collections.abc import Iterable
from dataclasses import asdict

from fastapi import APIRouter

from interlock import api
from interlock_admission.standing import Reservation, spread, uplinks_by_tenant
from interlock_control.commands import EndReservation, Refusal, SetReservation, Why
from interlock_control.reservations import find_level
from interlock_server.rest.access import Admin, Caller, Reader
from interlock_topology.names import quoted

router = APIRouter(tags=["reservations"])


@router.put("/v1/reservations/{name}")
async def set_reservation(
    caller: Admin, name: api.Name, request: api.ReservationRequest
) -> api.Reservation:
    """Makes the reservation, or replaces it. Refused if its cuts have no room in its window."""
    level = find_level(caller.leader.view.records.fabric.topology, request.domain, request.level)
    reservation = Reservation(name, level=level, **request.model_dump(exclude={"level"}))
    await caller.leader.execute(SetReservation(reservation, actor=caller.actor))
    return _answers(caller, [reservation])[0]


@router.get("/v1/reservations")
async def list_reservations(caller: Reader) -> api.ReservationList:
    every = caller.leader.view.records.reservations
    seen = [every[name] for name in sorted(every) if caller.sees(every[name].tenant)]
    return api.ReservationList(items=_answers(caller, seen))


@router.get("/v1/reservations/{name}")
async def get_reservation(caller: Reader, name: str) -> api.Reservation:
    reservation = caller.leader.view.records.reservations.get(name)
    if reservation is None or not caller.sees(reservation.tenant):
        raise Refusal(Why.NOT_FOUND, f"there is no reservation {quoted(name)}")
    return _answers(caller, [reservation])[0]


@router.delete("/v1/reservations/{name}", status_code=204)
async def delete_reservation(caller: Admin, name: str) -> None:
    """Jobs that drew on it keep their guarantees. Safe to repeat."""
    await caller.leader.execute(EndReservation(name, actor=caller.actor))


def _answers(caller: Caller, reservations: Iterable[Reservation]) -> list[api.Reservation]:
    view, now = caller.leader.view, caller.leader.now()
    topology = view.records.fabric.topology
    booked = uplinks_by_tenant(topology, view.claims.values())
    answers = []
    for one in reservations:
        cuts, _ = spread(topology, one)
        state = (
            "orphaned"
            if cuts.start == cuts.stop
            else "pending"
            if now < one.window[0]
            else "active"
        )
        booked_gbps = float(booked[one.tenant][cuts].sum())
        answers.append(api.Reservation(**asdict(one), state=state, booked_gbps=booked_gbps))
    return answers
