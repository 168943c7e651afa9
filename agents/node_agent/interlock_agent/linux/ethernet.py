"""The counters of an Ethernet port that its interfaces have, and its RDMA device lacks."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

from interlock_agent.counters import Counter
from interlock_agent.linux.ethtool import Ethtool
from interlock_agent.linux.sysfs import list_names, read_number
from interlock_agent.linux.wiring import Wiring

_ALWAYS = frozenset({"rx_crc_errors_phy", "link_down_events_phy"})
_PAUSES = {  # with each one's unit
    "tx_pause": ("pauses_sent", 1),
    "rx_pause": ("pauses_received", 1),
    "rx_pause_duration": ("paused_s", 1e-6),
}
_PAUSE_STATISTICS = {
    name.replace("_", f"_prio{priority}_", 1): pause
    for name, pause in _PAUSES.items()
    for priority in range(8)
}


class EthernetCounters:
    def __init__(self, wiring: Wiring, ethtool: Ethtool) -> None:
        self._wiring = wiring
        self._ethtool = ethtool
        self._parts: defaultdict[Hashable, defaultdict[Hashable, Counter]]
        self._parts = defaultdict(lambda: defaultdict(Counter))

    def read(
        self, port: Hashable, interfaces: Iterable[str], also: Collection[str]
    ) -> tuple[dict[str, int], dict[str, float]]:
        """The rises of its counters, and of its pauses, over all of its interfaces."""
        counters: dict[str, int] = {}
        pauses: dict[str, float] = {}
        for interface in interfaces:
            for name, value in self._values(interface, also).items():
                if name in _PAUSE_STATISTICS:
                    pause, unit = _PAUSE_STATISTICS[name]
                    pauses[pause] = self._add_up((port, pause), (interface, name), value) * unit
                if name in also or name not in _PAUSE_STATISTICS:
                    counters[name] = self._add_up((port, name), interface, value)
        return counters, pauses

    def _add_up(self, whole: Hashable, part: Hashable, value: int) -> int:
        """A part that has gone, such as a priority without PFC, keeps its share of the sum."""
        parts = self._parts[whole]
        parts[part].read(value)
        return sum(counter.total for counter in parts.values())

    def _values(self, interface: str, also: Collection[str]) -> dict[str, int]:
        values = {}
        with contextlib.suppress(OSError):
            statistics = self._ethtool.statistics(interface)
            wanted = statistics.keys() & {*_ALWAYS, *_PAUSE_STATISTICS, *also}
            values = {name: statistics[name] for name in wanted}
        folder = self._wiring.interface_folder(interface)
        named = [name for name in list_names(folder / "statistics") if name in also]
        for path in (folder / "carrier_down_count", *(folder / "statistics" / n for n in named)):
            if (value := read_number(path)) is not None:
                values[path.name] = value
        return values
