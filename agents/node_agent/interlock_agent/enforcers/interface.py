"""What an enforcer is asked, and what it answers."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from interlock_agent.port import Port

Journal = MutableMapping[str, Any]
"""What an enforcer needs to undo its changes, as JSON values. A write is on disk when it returns,
so an enforcer writes before it touches a device.
"""


@dataclass(frozen=True, slots=True)
class Lane:
    index: int
    dscp: int
    priority: int


@dataclass(frozen=True, slots=True)
class Limit:
    lane: Lane
    guarantee_gbps: float
    ceiling_gbps: float | None
    """None for no ceiling, and never 0."""


class Held(Enum):
    ACCOUNTED = "accounted"
    WEIGHTED = "weighted"
    CEILING = "ceiling"


@dataclass(frozen=True, slots=True)
class Result:
    held: Held
    ceiling_gbps: float | None = None
    """As read back from the device."""
    problem: str = ""


class Enforcer(Protocol):
    """Its calls block, and all come from one thread. A device's refusal is a Result's problem."""

    @property
    def name(self) -> str: ...

    def ceiling_range(self, port: Port) -> tuple[float, float] | None:
        """The lowest and the highest ceiling that the port can hold, if it can hold any."""

    def apply(self, port: Port, limits: Sequence[Limit], *, lossless: bool) -> list[Result]:
        """Makes these the port's only limits, and reads each back. Safe to repeat.

        It repairs what someone else has changed. With no limits, the port is left as it was found.
        """

    def sent_bytes(self, port: Port) -> Mapping[int | None, int] | None:
        """Running totals by DSCP, with None for all other traffic; or None if it counts none."""

    def clear(self) -> list[str]:
        """Undoes all that its journal records, on every port. Returns what could not be undone."""
