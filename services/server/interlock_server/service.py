"""The parts of a running server that a request may reach."""

from dataclasses import dataclass

from interlock_server.agents.loop import Loop
from interlock_server.authority import Authority
from interlock_server.leader import Leader


@dataclass(frozen=True, slots=True)
class Service:
    leader: Leader
    loop: Loop
    authority: Authority
    no_auth: bool
