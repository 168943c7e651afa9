"""Link rates as the loop knows them. An agent's word applies at once, and is stored afterwards."""

import math
from collections.abc import Mapping

from interlock_admission.ledger import TOLERANCE
from interlock_brownout.recovery import Recovery
from interlock_control import link_rates
from interlock_control.records import Records
from interlock_topology.capacity import Capacity


class LinkRates:
    """For one topology."""

    def __init__(self, records: Records, unsaved: Mapping[str, float]) -> None:
        self._topology = topology = records.fabric.topology
        self._operators, self._agents = dict(records.link_gbps), dict(records.observed_gbps)
        self.unsaved = {link: unsaved[link] for link in unsaved if link in topology.link_index}
        """What agents have said that may not be in the database yet."""
        self._rates = self._current()
        self._recovery = Recovery()
        self.capacity = Capacity(topology, self._rates)
        """With repairs believed only in steps."""
        self._tell_recovery(self._rates, -math.inf)
        self._stale = False

    def follow(self, records: Records) -> None:
        if (self._operators, self._agents) != (records.link_gbps, records.observed_gbps):
            self._operators, self._agents = dict(records.link_gbps), dict(records.observed_gbps)
            self._stale = True

    def observe_nic(self, nic: int, gbps: float) -> bool:
        """Whether that is news. An agent cannot tell a bond's links apart, so all take a share."""
        links, changed = self._topology.fabric.links, False
        share = min(1.0, gbps / float(self._topology.nominal_gbps[nic]))
        for link in self._topology.cuts.links(nic).tolist():
            link_id, nominal = links.ids[link], float(links.gbps[link])
            known = self.observed(link_id)
            if share * nominal != (nominal if known is None else known):
                self.unsaved[link_id] = share * nominal
                self._stale = changed = True
        return changed

    def observed(self, link_id: str) -> float | None:
        return self.unsaved.get(link_id, self._agents.get(link_id))

    def saved(self, rates: Mapping[str, float], records: Records) -> None:
        self.follow(records)
        for link_id, gbps in rates.items():
            if self.unsaved.get(link_id) == gbps:
                del self.unsaved[link_id]
                self._stale = True

    def advance(self, now: float) -> bool:
        """Whether the capacity has changed."""
        if self._stale:
            old, new, self._stale = self._rates, self._current(), False
            moved = {link for link, _ in old.items() ^ new.items()}
            self._rates = new
            self._tell_recovery({link: new.get(link, math.inf) for link in moved}, now)
        if believed := self._recovery.advance(now):
            self.capacity.set_links(believed)
        return bool(believed)

    def _current(self) -> dict[str, float]:
        return link_rates.combined(self._topology, self._operators, self._agents | self.unsaved)

    def _tell_recovery(self, rates: Mapping[str, float], now: float) -> None:
        for link_id, gbps in rates.items():
            if (link := self._topology.link_index.get(link_id)) is not None:
                nominal = float(self._topology.fabric.links.gbps[link])
                self._recovery.observe(link, nominal, min(gbps, nominal), now)
                if len(bond := link_rates.bond(self._topology, link_id)) > 1:
                    total = sum(min(self._rates.get(one, bond[one]), bond[one]) for one in bond)
                    believed = self.capacity.cut_gbps[self._topology.nics.of_link[link]]
                    if total <= believed * (1 + TOLERANCE):  # no repair, only a shift within it
                        self._recovery.accept(link)
