"""The agent's log: a line for each change of condition, and none while things stay as they are."""

import logging

from interlock_agent.agent import Observer, gist
from interlock_agent.hardware import Link
from interlock_agent.node import Status
from interlock_agent.outbox import first_problem

log = logging.getLogger("interlock.agent")


class Narrator(Observer):
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._trouble = ""

    def connected(self, address: str) -> None:
        log.info("connected to %s", address)

    def disconnected(self, address: str, why: str) -> None:
        log.warning("no stream to %s, and trying again: %s", address, why)

    def stepped(self, status: Status) -> None:
        for nic, link in status.links.items():
            if link != self._links.get(nic):
                self._links[nic] = link
                if link.gbps:
                    log.info("%s: %s at %g Gbit/s", nic, link.state, link.gbps)
                else:
                    log.warning("%s: %s", nic, link.state)
        trouble = status.orders.refusal or first_problem(status.results)
        if trouble and gist(trouble) != gist(self._trouble):
            log.warning("not in force: %s", trouble)
        elif self._trouble and not trouble:
            log.info("all that the server asks is in force")
        self._trouble = trouble
