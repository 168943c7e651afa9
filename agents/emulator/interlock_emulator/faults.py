"""What a script has done to a host, as its agent's surveys find it."""

import time
from collections.abc import Mapping

from interlock_agent.hardware import Details, HotGpu, Neighbour, Pcie
from interlock_emulator.nics import EmulatedNic

_PAUSES = ("pauses_sent", "pauses_received", "paused_s")
_GEN5_X16_GBPS = 504


def full_bus(nic: EmulatedNic) -> Pcie:
    speed = 32 if nic.nominal_gbps <= _GEN5_X16_GBPS else 64
    return Pcie(speed, speed, 16, 16)


class Faults:
    """Each is by a NIC's name. A host that has had none needs no such object."""

    def __init__(self) -> None:
        self.buses: dict[str, Pcie] = {}
        self.neighbours: dict[str, Neighbour] = {}
        self.hot_gpus: dict[int, HotGpu] = {}
        self._rates: dict[tuple[str, str], float] = {}
        self._risen: dict[tuple[str, str], float] = {}
        self._settled_at = time.monotonic()

    def set_rate(self, nic: str, counter: str, per_s: float) -> None:
        self._settle()
        self._rates[nic, counter] = per_s

    def set_hot(self, gpu: int, *, is_hot: bool) -> None:
        if is_hot:
            self.hot_gpus[gpu] = HotGpu(gpu, by_hardware=True, celsius=92, mhz=345, max_mhz=1980)
        else:
            self.hot_gpus.pop(gpu, None)

    def count_afresh(self) -> None:
        self._settle()
        self._risen.clear()

    def details(self, nic: str, errors: Mapping[str, int]) -> Details | None:
        self._settle()
        totals: dict[str, float] = dict(errors)
        for (where, counter), risen in self._risen.items():
            if where == nic:
                totals[counter] = totals.get(counter, 0) + risen
        if not (totals or nic in self.buses or nic in self.neighbours):
            return None
        return Details(
            counters={name: int(total) for name, total in totals.items() if name not in _PAUSES},
            pauses={name: total for name, total in totals.items() if name in _PAUSES},
            pcie=self.buses.get(nic),
            neighbours=[self.neighbours[nic]] if nic in self.neighbours else [],
        )

    def _settle(self) -> None:
        now = time.monotonic()
        for key, per_s in self._rates.items():
            self._risen[key] = self._risen.get(key, 0) + per_s * (now - self._settled_at)
        self._settled_at = now
