"""The pairs of one round: no host twice, and no uplinks asked for more than they were built for."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from interlock_diagnosis.preflight.layout import Pair, Uplinks, pair_of
from interlock_diagnosis.preflight.verdict import Verdict
from interlock_topology.topology import NVLINK, RACK

Accept = Callable[[str], bool]


class Seating:
    def __init__(self, verdict: Verdict) -> None:
        self.pairs: list[Pair] = []
        self._verdict, self._layout = verdict, verdict.layout
        self._meetings = Counter(grade.trial.hosts for grade in verdict.grades)
        self._load_gbps: defaultdict[Uplinks, float] = defaultdict(float)
        self._kind = {host: self._layout.kind(host) for host in verdict.hosts}
        self._place = {host: place for place, host in enumerate(verdict.hosts)}
        self._members: defaultdict[object, list[str]] = defaultdict(list)
        for host in verdict.hosts:
            for level, domain in enumerate(self._layout.domains(host)):
                self._members[self._kind[host], level, domain].append(host)
        broken = [p for p, blame in verdict.blamed.items() if blame.inside]
        self._out = {
            host
            for host in verdict.hosts
            if host in verdict.blamed
            or any(above in broken for above in self._layout.way_out(host, self._layout.top))
        }
        self._busy: set[str] = set()

    def is_free(self, host: str) -> bool:
        return host not in self._busy and host not in self._out

    def count_like(self, host: str) -> int:
        """The hosts that it could ever be paired with, and itself."""
        return len(self._domain(host, self._layout.top))

    def nearest(self, host: str, accept: Accept, least: int = NVLINK) -> int | None:
        """The distance of the nearest new partner, even if that is busy in this round."""
        if len(self._domain(host, NVLINK)) < self.count_like(host):
            least = max(least, RACK)  # a test over NVLink says nothing of the NICs
        distances = range(least, self._layout.top + 1)
        return next((at for at in distances if any(self._partners(host, at, accept))), None)

    def seat(self, host: str, distance: int, *choices: Accept) -> bool:
        """Pairs it with a new partner at this distance, of the first choice that has one free."""
        if not self._has_room(host, distance):
            return False
        for accept in choices:
            for other in self._partners(host, distance, accept):
                if self._has_room(other, distance):
                    self._add(host, other)
                    return True
        return False

    def repeat(self, pair: Pair, if_alone: bool = False) -> bool:
        """Runs a pair for a second time; with `if_alone`, only if they have no other partner."""
        distance = self._layout.distance(*pair)
        if self._meetings[pair] > 1 or (if_alone and self.count_like(pair[0]) > 2):
            return False
        if is_possible := all(self._has_room(host, distance) for host in pair):
            self._add(*pair)
        return is_possible

    def _domain(self, host: str, level: int) -> list[str]:
        return self._members[self._kind[host], level, self._layout.domains(host)[level]]

    def _partners(self, host: str, distance: int, accept: Accept) -> Iterator[str]:
        """From the host onwards and round again, so that the tests of uplinks form a ring."""
        if self._is_cut_off(host, distance):
            return
        members = self._domain(host, distance)
        nearer = self._domain(host, distance - 1) if distance > NVLINK else [host]
        start = bisect(members, self._place[nearer[-1]], key=self._place.__getitem__)
        for step in range(len(members) - len(nearer)):
            other = members[(start + step) % len(members)]
            is_new = other not in self._out and pair_of(host, other) not in self._meetings
            if is_new and accept(other) and not self._is_cut_off(other, distance):
                yield other

    def _is_cut_off(self, host: str, distance: int) -> bool:
        return any(one in self._verdict.blamed for one in self._layout.way_out(host, distance))

    def _has_room(self, host: str, distance: int) -> bool:
        """Uplinks that were built for less than one host still take one test."""
        gbps, capacity = self._layout.capacity_gbps(host), self._layout.capacity_gbps
        return self.is_free(host) and all(
            not self._load_gbps[uplinks] or self._load_gbps[uplinks] + gbps <= capacity(uplinks)
            for uplinks in self._layout.way_out(host, distance)
        )

    def _add(self, one: str, other: str) -> None:
        self.pairs.append(pair_of(one, other))
        self._busy.update((one, other))
        for uplinks in self._layout.crossed(one, other):
            self._load_gbps[uplinks] += self._layout.capacity_gbps(one)
