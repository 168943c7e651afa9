"""The default: touches nothing, and reports what it would set."""

from collections.abc import Sequence

from interlock_agent.enforcers.interface import Held, Limit, Result
from interlock_agent.port import Port


class ObserveEnforcer:
    name = "observe"

    def ceiling_range(self, port: Port) -> None:
        return None

    def apply(self, port: Port, limits: Sequence[Limit], *, lossless: bool) -> list[Result]:
        return [Result(Held.ACCOUNTED, limit.ceiling_gbps) for limit in limits]

    def sent_bytes(self, port: Port) -> None:
        return None

    def clear(self) -> list[str]:
        return []
