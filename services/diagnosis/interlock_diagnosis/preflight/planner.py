"""Chooses each round's pairs from what the earlier ones showed.

Hosts meet inside their racks first, and suspects then meet hosts that have passed. Those that have
passed go on to test the uplinks, level by level.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from interlock_diagnosis.preflight.blame import PARTNERS_WITHOUT_TOPOLOGY
from interlock_diagnosis.preflight.grading import Fault, Standard
from interlock_diagnosis.preflight.layout import Layout, Pair, Uplinks
from interlock_diagnosis.preflight.seating import Accept, Seating
from interlock_diagnosis.preflight.trials import Trial
from interlock_diagnosis.preflight.verdict import Verdict, judge
from interlock_topology.topology import NVLINK, RACK

MOST_ROUNDS = 24
_MOST_TRIES = PARTNERS_WITHOUT_TOPOLOGY + 2  # for one suspect
_FEW_HOSTS, _PARTNERS_AMONG_FEW = 8, 3  # one round among so few could be slow throughout
_FAILURES_TO_GIVE_UP = 6  # every pair of four hosts


def investigate(
    hosts: Collection[str],
    layout: Layout,
    standard: Standard,
    run_round: Callable[[Sequence[Pair]], Sequence[Trial]],
    most_rounds: int = MOST_ROUNDS,
) -> tuple[Verdict, int]:
    """Runs rounds until another would show nothing. Returns the verdict, and their number."""
    standard = replace(standard, can_retest=True)
    trials: list[Trial] = []
    rounds = 0
    while True:
        verdict = judge(trials, layout, standard, hosts)
        if rounds == most_rounds or not (pairs := plan_round(verdict)):
            return verdict, rounds
        trials += run_round(pairs)
        rounds += 1


def plan_round(verdict: Verdict) -> list[Pair]:
    if verdict.nothing_ran and len(verdict.grades) >= _FAILURES_TO_GIVE_UP:
        return []
    seating = Seating(verdict)
    for host in sorted(verdict.hosts, key=lambda host: host not in verdict.doubts):
        if seating.is_free(host):
            if host in verdict.doubts:
                _retest(host, verdict, seating)
            else:
                _test(host, verdict, seating)
    for level in range(RACK, verdict.layout.top):
        if _UplinkTests(level, verdict, seating).plan():
            break  # the next level's tests cross these uplinks, so they wait for the result
    return seating.pairs


def _test(host: str, verdict: Verdict, seating: Seating) -> None:
    def wants_a_test(one: str) -> bool:
        is_sure = one in verdict.passed and seating.count_like(one) >= _FEW_HOSTS
        return not is_sure and len(verdict.grades_of.get(one, ())) < _PARTNERS_AMONG_FEW

    if wants_a_test(host) and (distance := seating.nearest(host, _anyone)) is not None:
        seating.seat(host, distance, wants_a_test, _trusted(host, verdict), _anyone)


def _retest(host: str, verdict: Verdict, seating: Seating) -> None:
    tries = len(verdict.grades_of[host])
    if tries >= _MOST_TRIES:
        return
    for grade in verdict.doubts[host]:
        # Both hosts have worked since, so the same pair shows whether it was chance.
        is_chance = grade.fault == Fault.FAILED and not grade.suspects
        if is_chance and seating.repeat(grade.trial.hosts):
            return
    if not _seat_suspect(host, NVLINK, tries, verdict, seating):
        seating.repeat(verdict.doubts[host][0].trial.hosts, if_alone=True)


def _seat_suspect(host: str, least: int, tries: int, verdict: Verdict, seating: Seating) -> bool:
    """With a trusted partner. If other suspects are nearer, it meets one every other time."""
    trusted = _trusted(host, verdict)
    near, far = seating.nearest(host, _anyone, least), seating.nearest(host, trusted, least)
    if near is None:
        return False
    if far is not None and (far == near or tries % 2):
        return seating.seat(host, far, trusted)
    return seating.seat(host, near, _anyone)


def _anyone(_: str) -> bool:
    return True


def _trusted(host: str, verdict: Verdict) -> Accept:
    def accept(other: str) -> bool:
        way_out = verdict.layout.way_out(other, verdict.layout.distance(host, other))
        return other in verdict.passed and verdict.doubts.keys().isdisjoint(way_out)

    return accept


class _UplinkTests:
    """Tests one level's uplinks with hosts that have passed, so a bad result is not the hosts'."""

    def __init__(self, level: int, verdict: Verdict, seating: Seating) -> None:
        self._level, self._verdict, self._seating = level, verdict, seating
        layout = verdict.layout
        self._behind: defaultdict[Uplinks, list[str]] = defaultdict(list)
        for host in verdict.hosts:
            if host in verdict.passed:
                self._behind[self._uplinks(host)].append(host)
        self._family = Counter(layout.domains(own[0])[level + 1] for own in self._behind.values())
        self._met: defaultdict[Uplinks, list[Uplinks]] = defaultdict(list)
        for grade in verdict.grades:
            if all(host in verdict.passed for host in grade.trial.hosts):
                self._note(grade.trial.hosts)

    def plan(self) -> bool:
        """Whether it planned a first test of any."""
        verdict, planned = self._verdict, False
        for uplinks in self._behind:
            tries = len(self._met[uplinks])
            if uplinks in verdict.doubts and tries < _MOST_TRIES:
                for host in self._testers(uplinks):
                    if _seat_suspect(host, self._level + 1, tries, verdict, self._seating):
                        break
        for _ in range(_PARTNERS_AMONG_FEW):
            for uplinks in self._behind:
                if self._wants_a_test(uplinks) and any(map(self._seat, self._testers(uplinks))):
                    self._note(self._seating.pairs[-1])
                    planned = True
        return planned

    def _wants_a_test(self, uplinks: Uplinks) -> bool:
        parent = self._verdict.layout.domains(self._behind[uplinks][0])[self._level + 1]
        siblings = self._family[parent] - 1
        wanted = siblings if siblings <= _PARTNERS_AMONG_FEW else 2
        return uplinks not in self._verdict.blamed and len(set(self._met[uplinks])) < wanted

    def _seat(self, host: str) -> bool:
        met, trusted = self._met[self._uplinks(host)], _trusted(host, self._verdict)

        def is_new(other: str) -> bool:
            return other in self._verdict.passed and self._uplinks(other) not in met

        return self._seating.seat(
            host, self._level + 1, lambda other: is_new(other) and trusted(other), is_new
        )

    def _testers(self, uplinks: Uplinks) -> Iterator[str]:
        """A few free hosts, with the best record below these uplinks and the fewest runs."""
        verdict = self._verdict

        def record(host: str) -> tuple[int, int, int]:
            below = verdict.layout.way_out(host, self._level)
            return (
                sum(one in verdict.blamed for one in below),
                sum(one in verdict.doubts for one in below),
                len(verdict.grades_of[host]),
            )

        return islice(filter(self._seating.is_free, sorted(self._behind[uplinks], key=record)), 3)

    def _note(self, pair: Pair) -> None:
        one, other = map(self._uplinks, pair)
        if one != other:
            self._met[one].append(other)
            self._met[other].append(one)

    def _uplinks(self, host: str) -> Uplinks:
        return Uplinks(self._level, self._verdict.layout.domains(host)[self._level])
