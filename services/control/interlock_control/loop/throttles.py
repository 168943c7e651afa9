"""Logs each throttle's start, each time that it gets much worse, and its end."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from interlock_control.events import GAVE_WAY_TO, SYSTEM, Event, Kind
from interlock_control.loop.sharing import Sharing, Throttle

_MUCH_WORSE = 0.9


@dataclass(slots=True)
class _Logged:
    tenant: str
    since: float
    broken: bool
    best_gbps: float  # since its last event


class ThrottleLog:
    def __init__(self) -> None:
        self._logged: dict[str, _Logged] = {}

    def news(self, sharing: Sharing, now: float) -> Iterator[Event]:
        entrants = sharing.entrants
        short = {entrants.jobs[n].id: n for n in np.flatnonzero(sharing.short).tolist()}
        for job_id in [job_id for job_id in self._logged if job_id not in short]:
            old = self._logged.pop(job_id)
            cause = "its guarantee is met again" if job_id in entrants.number else "it has ended"
            details = {"lasted_s": now - old.since}
            yield Event(
                now, Kind.THROTTLE_ENDED, SYSTEM, old.tenant, (f"job:{job_id}",), cause, details
            )
        for job_id, number in short.items():
            broken = bool(sharing.broken[number])
            assured = float(sharing.allocation.assured_gbps[number])
            last = self._logged.get(job_id)
            if last is None or broken != last.broken:
                kind = Kind.JOB_BROKEN if broken else Kind.THROTTLE_STARTED
            elif assured < last.best_gbps * _MUCH_WORSE:
                kind = Kind.THROTTLE_DEEPENED
            else:
                last.best_gbps = max(last.best_gbps, assured)
                continue
            tenant, throttle = entrants.jobs[number].tenant.name, sharing.throttle(number)
            assert throttle is not None
            self._logged[job_id] = _Logged(tenant, last.since if last else now, broken, assured)
            yield _event(now, kind, job_id, tenant, throttle)


def _event(now: float, kind: Kind, job_id: str, tenant: str, throttle: Throttle) -> Event:
    details = {
        "gbps": throttle.guarantee_gbps,
        "assured_gbps": throttle.assured_gbps,
        "cut": throttle.cut,
        "links": list(throttle.links),
        GAVE_WAY_TO: list(map(asdict, throttle.gave_way_to)),
    }
    subjects = (f"job:{job_id}", *(f"link:{link}" for link in throttle.links[:1]))
    return Event(now, kind, SYSTEM, tenant, subjects, throttle.message(), details)
