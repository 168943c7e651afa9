"""A standing reservation's life: made if there is room, and ended by hand or by its window."""

from dataclasses import asdict, replace

import numpy as np

from interlock_admission.ledger import TOLERANCE
from interlock_admission.reasons import figure, round_down
from interlock_admission.standing import (
    MAX_RESERVATIONS,
    Reservation,
    most_unused,
    spread,
    uplinks_by_tenant,
)
from interlock_control.commands import EndReservation, Refusal, SetReservation, Why
from interlock_control.events import Kind
from interlock_control.records import Changes
from interlock_control.state import Edit, State
from interlock_topology.arrays import Floats
from interlock_topology.names import quoted, some
from interlock_topology.topology import RACK, Topology


def find_level(topology: Topology, domain: str, level: str | None) -> str:
    """The level that was asked for, or else the lowest with a domain of that name."""
    levels = topology.levels
    if level not in (None, *levels):
        raise Refusal(Why.INVALID, f"the fabric's levels are {', '.join(levels)}", "level")
    for number, name in enumerate(levels, RACK):
        if level in (None, name) and topology.find_domain(number, domain) is not None:
            if number == topology.top:
                message = f"{quoted(domain)} is a {name}, the top level, which has no uplinks"
                raise Refusal(Why.INVALID, message, "domain")
            return name
    number = RACK + levels.index(level) if level else RACK
    known = [topology.domain_name(number, one) for one in range(topology.domain_count(number))]
    message = f"the fabric has no {level or 'domain'} {quoted(domain)}; it has {some(known)}"
    raise Refusal(Why.INVALID, message, "domain")


def set_reservation(edit: Edit, command: SetReservation) -> None:
    new, records = command.reservation, edit.state.records
    if records.reservations.get(new.name) == new:
        return
    if new.tenant not in records.tenants:
        raise Refusal(Why.UNKNOWN_TENANT, f"there is no tenant {quoted(new.tenant)}", "tenant")
    if new.window[1] <= edit.now:
        raise Refusal(Why.INVALID, "that time has passed", "ends_at")
    if new.name not in records.reservations and len(records.reservations) >= MAX_RESERVATIONS:
        raise Refusal(Why.NO_ROOM, f"there are already {MAX_RESERVATIONS} reservations, the limit")
    find_level(edit.state.planner.topology, new.domain, new.level)
    _check_room(edit.state, new, edit.now)
    edit.write(Changes(reservations={new.name: new}))
    edit.state.review_soon()
    cause = f"{figure(new.gbps)} Gbit/s on the uplinks of {new.level} {new.domain}"
    edit.log(Kind.RESERVATION_SET, f"reservation:{new.name}", cause, new.tenant, **_terms(new))


def end_reservation(edit: Edit, command: EndReservation) -> None:
    if reservation := edit.state.records.reservations.get(command.name):
        _end(edit, reservation, "deleted")


def expire(edit: Edit) -> None:
    for reservation in list(edit.state.records.reservations.values()):
        if reservation.ends_at is not None and reservation.ends_at <= edit.now:
            _end(edit, reservation, "its window is over")


def _end(edit: Edit, reservation: Reservation, cause: str) -> None:
    edit.write(Changes(reservations={reservation.name: None}))
    edit.state.review_soon()
    edit.log(Kind.RESERVATION_ENDED, f"reservation:{reservation.name}", cause, reservation.tenant)


def _terms(reservation: Reservation) -> dict[str, object]:
    return {
        key: value for key, value in asdict(reservation).items() if key not in ("name", "tenant")
    }


def _check_room(state: State, new: Reservation, now: float) -> None:
    """Beside the other reservations in its window, and the jobs that may still run then."""
    planner, topology = state.planner, state.planner.topology
    start, end = max(now, new.window[0]), new.window[1]
    lasting = [
        claim
        for claim in planner.ledger.claims.values()
        if (left := state.live[claim.owner].time_left_s(now)) is None or now + left > start
    ]
    used = uplinks_by_tenant(topology, lasting)
    old = state.records.reservations.get(new.name)
    others = [
        one
        for one in state.records.reservations.values()
        if one is not old and one.overlaps(start, end)
    ]
    cuts, wanted = spread(topology, new)
    if not len(wanted):
        raise Refusal(Why.INVALID, f"{new.level} {quoted(new.domain)} has no links", "domain")
    booked = sum((own[cuts] for own in used.values()), np.zeros(len(wanted)))
    capacity = planner.capacity.cut_gbps[len(topology.nics) :][cuts]
    slack = capacity.max() * TOLERANCE

    def excess(reservation: Reservation) -> Floats:
        return booked + most_unused(topology, [*others, reservation], used)[cuts] - capacity

    over = excess(new)
    if over.max() <= slack or (old and _asks_no_more(new, old, now)):
        return
    worst = int(np.argmax(over / wanted))
    name = topology.cut_name(len(topology.nics) + cuts.start + worst)
    most = round_down(max(0.0, round(new.gbps * (1 - over[worst] / wanted[worst]), 9)))
    fits = most > 0 and excess(replace(new, gbps=most)).max() <= slack
    raise Refusal(
        Why.NO_ROOM,
        f"with its jobs and reservations, the {name} would be {figure(over[worst])} Gbit/s over "
        f"the {figure(capacity[worst])} that there is"
        + (f"; it would fit with gbps={most:.10g}" if fits else ""),
        "gbps",
    )


def _asks_no_more(new: Reservation, old: Reservation, now: float) -> bool:
    """One may always be cut back, even on a cut that a fault has left overbooked."""
    same_place = replace(new, gbps=old.gbps, starts_at=old.starts_at, ends_at=old.ends_at) == old
    within = old.window[0] <= max(now, new.window[0]) and new.window[1] <= old.window[1]
    return same_place and within and new.gbps <= old.gbps
