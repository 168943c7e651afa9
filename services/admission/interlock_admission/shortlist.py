"""The offers that a search has worked out, and the best of them."""

import math

from interlock_admission.demand import DEFAULT_MAX_SLOWDOWN, Demand
from interlock_admission.gpus import offer_on
from interlock_admission.peaks import minds_peaks
from interlock_admission.pools import Pool
from interlock_admission.room import Offer, Room
from interlock_admission.traffic import traffic
from interlock_topology.arrays import Ints


class Shortlist:
    """A derived guarantee follows the job's rate alone, so a bad rank order asks for less, and may
    fit where a good one does not. A job of several dimensions is not started on such an order.
    """

    def __init__(self, demand: Demand, pool: Pool, room: Room) -> None:
        self._demand, self._room = demand, room
        self._counts = (pool.kind.gpus_each,) * pool.count
        self._tried: dict[bytes, Offer] = {}
        self._least_delay = self._most_delay = math.inf
        self.has_many_orders = (
            minds_peaks(demand) and len(traffic(demand.grid, self._counts).flows) > 1
        )
        self.best: Offer | None = None

    @property
    def is_done(self) -> bool:
        return self.best is not None and self.best.in_full

    @property
    def is_quick(self) -> bool:
        return self.best is not None and self.best.in_full and not self.best.delay

    @property
    def is_cramped(self) -> bool:
        best = self.best
        return self._room.minds_peaks and best is not None and best.in_full and best.is_cramped

    def add(self, hosts: Ints) -> Offer:
        if (known := self._tried.get(key := hosts.tobytes())) is not None:
            return known
        offer = self._tried[key] = offer_on(self._demand, hosts, self._counts, self._room)
        if self.has_many_orders and offer.delay < self._least_delay:
            f, self._least_delay = self._demand.communicating, offer.delay
            self._most_delay = ((1 + f * offer.delay) * (1 + DEFAULT_MAX_SLOWDOWN) - 1) / f
            rivals = [one for one in self._tried.values() if one.delay <= self._most_delay]
        else:
            rivals = [one for one in (self.best, offer) if one and one.delay <= self._most_delay]
        self.best = min(rivals, key=self._room.rank) if len(rivals) > 1 else rivals[0]
        return offer
