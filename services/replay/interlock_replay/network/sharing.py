"""Max-min sharing of the wires between the phases that are under way."""

from functools import cache

import numpy as np

from interlock_topology.arrays import Floats

_FULL = 1 + 1e-9


def max_min(usage: Floats, weight: Floats, top_speed: Floats) -> Floats:
    """Speeds at which every connection gets the same rate, until a wire of its phase is full.

    `usage` is the share of each wire that a phase takes at a speed of 1, as [wire, phase].
    """
    usage = usage[usage @ top_speed > _FULL]
    speed, room, rising = top_speed.copy(), np.ones(len(usage)), usage.any(axis=0)
    while rising.any():
        demand = usage @ (weight * rising)
        levels = np.divide(room, demand, out=np.full(len(room), np.inf), where=demand > 0)
        fullest = levels.argmin()
        done = rising & (top_speed <= levels[fullest] * weight)
        if not done.any():
            done = rising & (usage[fullest] > 0)
            speed[done] = levels[fullest] * weight[done]
        room -= usage @ (speed * done)
        rising &= ~done
    return speed


class Wires:
    """Follows phases as they start and stop. A set of phases is an int with a bit for each."""

    def __init__(self, usage: Floats, weight: Floats, top_speed: Floats) -> None:
        self._usage, self._weight, self._top_speed = usage, weight, top_speed
        self._wanted_by = list((usage * top_speed).T.copy())
        self._wanted = np.zeros(len(usage))
        self._phases_on = [
            int.from_bytes(bits.tobytes(), "little")
            for bits in np.packbits(usage > 0, axis=1, bitorder="little")
        ]
        self._active = 0
        self._share = cache(self._find_shares)

    def start(self, phase: int) -> None:
        self._active |= 1 << phase
        self._wanted += self._wanted_by[phase]

    def stop(self, phase: int) -> None:
        self._active ^= 1 << phase
        self._wanted -= self._wanted_by[phase]

    def slowed(self) -> dict[int, float]:
        """The phases on wires that are full, each with the share of its top speed that it gets."""
        on_full_wires = 0
        for wire in (self._wanted > _FULL).nonzero()[0].tolist():
            on_full_wires |= self._phases_on[wire]
        return self._share(on_full_wires & self._active)

    def _find_shares(self, members: int) -> dict[int, float]:
        phases = [phase for phase in range(members.bit_length()) if members >> phase & 1]
        top_speed = self._top_speed[phases]
        shares = max_min(self._usage[:, phases], self._weight[phases], top_speed) / top_speed
        return dict(zip(phases, shares.tolist(), strict=True))
