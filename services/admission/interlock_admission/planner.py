"""One fabric with its ledger, link rates and holds, and the questions that are asked of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from interlock_admission import explain, spares
from interlock_admission.demand import Demand, Unsatisfiable
from interlock_admission.gpus import offer_on
from interlock_admission.ledger import Claim, Ledger
from interlock_admission.load import GpuIndices, job_load
from interlock_admission.placement import Placer, place_pinned
from interlock_admission.pools import Pools
from interlock_admission.reasons import Code, Reason, figure, round_down
from interlock_admission.room import Offer, Room
from interlock_admission.standing import Closed, Reservation, Standing
from interlock_admission.traffic import ABSENT
from interlock_topology.arrays import Bools, Ints
from interlock_topology.capacity import Capacity
from interlock_topology.topology import Topology


class Planner:
    def __init__(
        self,
        topology: Topology,
        link_gbps: Mapping[str, float],
        held_hosts: Iterable[str],
        spare_hosts: Iterable[str],
        reservations: Mapping[str, Reservation],
        place: Placer,
    ) -> None:
        self.topology = topology
        self._place = place
        self.capacity = Capacity(topology, link_gbps)
        self.ledger = Ledger(topology, self.capacity)
        self.standing = Standing(topology, self.ledger, reservations)
        self._pools = Pools(topology)
        self._held: Bools = np.zeros(len(topology.hosts), dtype=bool)
        self._spare: Bools = np.zeros(len(topology.hosts), dtype=bool)
        self._spare[
            [topology.host_index[name] for name in spare_hosts if name in topology.host_index]
        ] = True
        self._room: Room | None = None
        self._room_version = 0
        for name in held_hosts:
            self.set_held(name, True)
        self._perfect = Room(
            topology,
            topology.gpus,
            taken=[0] * len(topology.hosts),
            capacity_gbps=topology.nominal_gbps,
            booked_gbps=np.zeros(len(topology.cuts)),
            host_health=np.ones(len(topology.hosts)),
        )
        self._why_never = lru_cache(maxsize=1024)(self._find_why_never)

    def set_held(self, name: str, held: bool) -> None:
        if (host := self.topology.host_index.get(name)) is not None:
            self._held[host] = held
            self._room = None

    def restock(self, per_zone: int) -> set[str]:
        """Keeps that many sound, free hosts of each type in each zone. Returns their names."""
        topology, types = self.topology, self._pools.type_of_host
        idle = (self.ledger.free_gpus == topology.gpus) & ~self._held
        idle &= self.capacity.host_health == 1
        self._spare = spares.choose_spares(topology, types, idle, self._spare, per_zone)
        self._room = None
        return {topology.hosts[host].name for host in np.flatnonzero(self._spare).tolist()}

    def takes_a_spare(self, offer: Offer) -> bool:
        return bool(self._spare[offer.hosts].any())

    def replace_host(
        self, demand: Demand, closed: Closed, claim: Claim, position: int
    ) -> Offer | str:
        """The claim with a spare in that position, or else any free host; or why there is none."""
        present = claim.hosts[claim.hosts != ABSENT]
        try:
            alike, widest = self._pools.like(demand, present)
        except Unsatisfiable as never:
            return str(never)
        choices = [alike & self._spare, alike & ~self._spare]
        if len(claim.gpu_indices[position]) < self.topology.gpus[alike].max(initial=0):
            choices.reverse()  # a few GPUs are not worth a whole spare
        room = self._with_spares(self._now(closed))
        bound = f" within its {demand.within.lower()}" if demand.within else ""
        return (
            spares.stand_in(demand, claim, position, room, choices, widest)
            or f"no host that it could use{bound} is free and has the bandwidth"
        )

    def check_candidates(self, demand: Demand) -> None:
        """Only when they are sent: one that leaves the fabric later must not strand the job."""
        if unknown := [
            name for name in demand.candidates or () if not self.topology.has_host(name)
        ]:
            raise Unsatisfiable("candidates", self.topology.unknown_host(min(unknown)))

    def check(self, demand: Demand) -> None:
        """Raises Unsatisfiable if the fabric could not carry the demand, empty and healthy."""
        if refusal := self._why_never(demand):
            raise Unsatisfiable(*refusal)

    def plan(self, demand: Demand, closed: Closed) -> Offer | Reason:
        """An offer that can start now, or why there is none."""
        room = self._for(demand, closed)
        try:
            offer = self._best(demand, room)
        except Unsatisfiable as never:
            return Reason(Code.FABRIC, str(never))
        if offer is None and demand.hosts:
            return explain.pinned_hosts_busy(self._pools.pinned(demand), room, self._held)
        if offer is None:
            pools = self._pools.for_demand(demand)
            return explain.short_of_hosts(pools, room, self._held, self._spare)
        if offer.granted_gbps is not None:
            return offer
        if refusal := self._why_never(demand):
            return Reason(Code.FABRIC, refusal[1])
        return explain.short_of_bandwidth(demand, offer, room, self.ledger, self.capacity)

    def plan_around(self, demand: Demand, closed: Closed, earmark: Offer) -> Offer | None:
        """An offer that leaves the earmark's hosts and bandwidth alone."""
        return _startable(self._best(demand, self._for(demand, closed).without(earmark)))

    def plan_on(self, demand: Demand, closed: Closed, earmark: Offer) -> Offer | None:
        """An offer on just the earmark's hosts, which a search from scratch might not find."""
        return self._offer_on(demand, earmark, self._for(demand, closed))

    def earmark(self, demand: Demand, closed: Closed, previous: Offer | None) -> Offer | None:
        """Where the job will start once others have ended. None if that would not be enough.

        It moves only to hosts with fewer GPUs in use, so the job's turn must come.
        """
        idle = self._idle(demand, closed)
        busy = self.topology.gpus - self.ledger.free_gpus
        kept = previous and self._offer_on(demand, previous, idle)
        limit = int(busy[kept.hosts].sum()) if kept else None
        if limit == 0:
            return kept
        try:
            found = self._least_busy(demand, idle, busy)
        except Unsatisfiable:
            return None
        return found if found and (limit is None or busy[found.hosts].sum() < limit) else kept

    def adopt(self, demand: Demand) -> Offer | Reason:
        """The job is on its hosts already, so only another job on the same GPUs refuses it."""
        pinned = self._pools.pinned(demand)
        room = replace(self._now(()), free_gpus=self.ledger.free_gpus)
        offer = place_pinned(demand, pinned, room)
        if offer is None:
            return explain.pinned_hosts_busy(pinned, room, np.zeros_like(self._held))
        return replace(offer, granted_gbps=offer.wanted_gbps)

    def rebuild_claim(
        self,
        owner: str,
        tenant: str,
        demand: Demand,
        host_names: Sequence[str],
        gpu_indices: GpuIndices,
        gbps: float,
    ) -> Claim:
        """From what is stored of a job. Its hosts may since have left the fabric."""
        hosts = np.array([self.topology.host_index.get(name, ABSENT) for name in host_names])
        load = job_load(self.topology, demand.grid, hosts, gpu_indices)
        return Claim(owner, tenant, hosts, gpu_indices, load, gbps)

    def _now(self, closed: Closed) -> Room:
        """One for as long as no GPU changes hands, so a review counts free hosts only once."""
        if self._room is None or self._room_version != self.ledger.version:
            self._room_version = self.ledger.version
            free_gpus = self.ledger.free_gpus.copy()
            free_gpus[self._held | self._spare] = 0
            self._room = Room(
                self.topology,
                free_gpus,
                self.ledger.taken,
                self.capacity.cut_gbps,
                self.ledger.booked_gbps,
                self.capacity.host_health,
            )
        if closed:
            return replace(self._room, booked_gbps=self.standing.booked(closed))
        return self._room

    def _for(self, demand: Demand, closed: Closed) -> Room:
        """A job that names a spare gets it, or it would wait for good on a free host."""
        room = self._now(closed)
        return self._with_spares(room) if demand.hosts and self._spare.any() else room

    def _with_spares(self, room: Room) -> Room:
        return replace(room, free_gpus=np.where(self._held, 0, self.ledger.free_gpus))

    def _idle(self, demand: Demand, closed: Closed) -> Room:
        """With no jobs, but with today's holds, spares, faults and reservations."""
        out = self._held if demand.hosts else self._held | self._spare
        return replace(
            self._perfect,
            booked_gbps=self.standing.booked_when_idle(closed),
            free_gpus=np.where(out, 0, self.topology.gpus),
            capacity_gbps=self.capacity.cut_gbps,
            host_health=self.capacity.host_health,
        )

    def _best(self, demand: Demand, room: Room) -> Offer | None:
        if demand.hosts:
            return place_pinned(demand, self._pools.pinned(demand), room)
        pools = self._pools.for_demand(demand)
        offers = [offer for pool in pools if (offer := self._place(demand, pool, room))]
        if len(offers) > 1:
            offers.sort(key=room.rank)
        return offers[0] if offers else None

    def _offer_on(self, demand: Demand, earlier: Offer, room: Room) -> Offer | None:
        counts = [len(indices) for indices in earlier.gpu_indices]
        if (room.free_gpus[earlier.hosts] < counts).any():
            return None
        return _startable(offer_on(demand, earlier.hosts, counts, room))

    def _least_busy(self, demand: Demand, idle: Room, busy: Ints) -> Offer | None:
        """Searches among ever more hosts, taken in order of the GPUs in use on them."""
        if demand.hosts:
            return _startable(self._best(demand, idle))
        pools = self._pools.for_demand(demand)
        usable = np.flatnonzero(np.any([pool.kind.hosts for pool in pools], axis=0) & ~self._held)
        by_use = usable[np.argsort(busy[usable], kind="stable")]
        count = max(min(pool.count for pool in pools), int(np.count_nonzero(busy[usable] == 0)))
        step = 1
        while True:
            free = idle.free_gpus.copy()
            free[by_use[count:]] = 0
            offer = _startable(self._best(demand, replace(idle, free_gpus=free)))
            if offer or count >= len(by_use):
                return offer
            count, step = count + step, step * 4

    def _find_why_never(self, demand: Demand) -> tuple[str, str] | None:
        try:
            offer = self._best(demand, self._perfect)
        except Unsatisfiable as never:
            return never.field, str(never)
        assert offer is not None  # the pools have enough hosts
        if offer.granted_gbps is not None:
            return None
        cut, needed = self._perfect.tightest_cut(demand, offer)
        most = round_down(offer.fitting_gbps)
        return "gbps", (
            f"even on an empty fabric, the best placement found needs {figure(needed)} Gbit/s "
            f"on the {self.topology.cut_name(cut)}, where there is "
            f"{figure(self.topology.nominal_gbps[cut])}"
            + (f"; it would fit with gbps={most:.10g}" if most else "")
        )


def _startable(offer: Offer | None) -> Offer | None:
    return offer if offer is not None and offer.granted_gbps is not None else None
