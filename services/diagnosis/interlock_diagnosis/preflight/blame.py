"""Puts bad trials down to hosts and uplinks, where the evidence leaves no other choice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from interlock_diagnosis.preflight.grading import Fault, Grade, Standard
from interlock_diagnosis.preflight.layout import Layout, Part, Uplinks
from interlock_topology.topology import RACK

PARTNERS_WITHOUT_TOPOLOGY = 8
_TIMES_THE_USUAL_RATE = 4
_FEWEST_TO_BLAME_A_SWITCH = 3  # two hosts of a rack may well be bad at once


@dataclass(frozen=True)
class Blame:
    evidence: Sequence[Grade]
    inside: bool = False
    """Of uplinks: tests inside their domain are bad too, so its switches are at fault."""

    @property
    def faults(self) -> list[Fault]:
        """The gravest first."""
        found = {grade.fault for grade in self.evidence}
        return [fault for fault in Fault if fault in found]


class Inquiry:
    def __init__(
        self, grades: Sequence[Grade], hosts: Collection[str], layout: Layout, standard: Standard
    ) -> None:
        self._grades, self._hosts, self._layout, self._standard = grades, hosts, layout, standard
        self.blamed: dict[Part, Blame] = {}
        self.grades_of: defaultdict[Part, list[Grade]] = defaultdict(list)
        for grade in grades:
            for part in grade.parts:
                self.grades_of[part].append(grade)
        self.unexplained = dict.fromkeys(grade for grade in grades if grade.fault)

        for fault in (Fault.WRONG_SUMS, Fault.FAILED):
            self._blame_repeat_offenders(fault)
        self._blame_sole_suspects()
        self._blame_what_is_shared()

    def _blame(self, part: Part, evidence: Sequence[Grade], inside: bool = False) -> None:
        earlier = self.blamed[part].evidence if part in self.blamed else ()
        blame = self.blamed[part] = Blame([*earlier, *evidence], inside)
        faults = blame.faults
        for grade in self.grades_of[part]:
            if part in grade.suspects or grade.fault in faults:
                self.unexplained.pop(grade, None)

    def _blame_repeat_offenders(self, fault: Fault) -> None:
        """A host that works at times, and keeps failing with partners that otherwise do not."""
        open_ = {g for g in self.unexplained if g.fault == fault and not g.suspects}

        def failures(part: Part) -> list[Grade]:
            return [grade for grade in self.grades_of[part] if grade in open_]

        counts = Counter(host for grade in open_ for host in grade.trial.hosts)
        for host in sorted(counts, key=lambda host: (-counts[host], host)):
            own = failures(host)
            witnesses = [one for one in partners(host, own) if counts[one] < counts[host]]
            if len(witnesses) < 2:
                continue
            # If they all left its rack, it must stand out from others that use the same uplinks.
            rack = Uplinks(RACK, self._layout.domains(host)[RACK])
            if all(rack in grade.parts for grade in own):
                runs, failed = len(self.grades_of[rack]), len(failures(rack))
                own_runs = sum(rack in grade.parts for grade in self.grades_of[host])
            else:
                runs, failed, own_runs = len(self._grades), len(open_), len(self.grades_of[host])
            if runs == own_runs:
                continue
            usual = (failed - len(own)) / (runs - own_runs)
            if len(own) / own_runs > _TIMES_THE_USUAL_RATE * usual:
                self._blame(host, own)
                open_.difference_update(own)
                counts.subtract(one for grade in own for one in grade.trial.hosts)

    def _blame_sole_suspects(self) -> None:
        pointing = defaultdict(list)
        for grade in self.unexplained:
            if len(grade.suspects) == 1:
                pointing[next(iter(grade.suspects))].append(grade)
        fails_by_chance = any(g.fault == Fault.FAILED and not g.suspects for g in self.unexplained)
        for part, grades in pointing.items():
            evidence = [g for g in grades if g.fault != Fault.SLOW or self._is_slowed_by(g, part)]
            wanted = 2 if self._standard.can_retest else 1
            if fails_by_chance and all(grade.fault == Fault.FAILED for grade in evidence):
                wanted += 1
            if len({grade.trial.hosts for grade in evidence}) >= wanted:
                self._blame(part, evidence)

    def _is_slowed_by(self, grade: Grade, part: Part) -> bool:
        if isinstance(part, Uplinks):  # a host that is slow nearby is no witness far away
            return self._maybe_slow.isdisjoint(grade.trial.hosts)
        if self._layout.topology or (self._standard.peak and not self._standard.can_retest):
            return True
        # With no topology it may only be far from its partners.
        met = set(partners(part, self.grades_of[part]))
        is_wide = bool(self._standard.peak) and len(met) >= PARTNERS_WITHOUT_TOPOLOGY
        return is_wide or self._measured[_hardware(grade)] <= met | {part}

    @cached_property
    def _maybe_slow(self) -> set[Part]:
        return {part for g in self._grades if g.fault == Fault.SLOW for part in g.suspects}

    @cached_property
    def _measured(self) -> dict[str | None, set[str]]:
        hosts: dict[str | None, set[str]] = defaultdict(set)
        for grade in self._grades:
            hosts[_hardware(grade)].update(grade.trial.hosts)
        return hosts

    def _blame_what_is_shared(self) -> None:
        """Where everything behind some uplinks is bad, one fault is likelier than many."""
        members = defaultdict(set)
        for host in self._hosts:
            for uplinks, member in self._memberships(host):
                if host not in self.blamed and member not in self.blamed:
                    members[uplinks].add(member)
        through: defaultdict[Uplinks, dict[Grade, Part]] = defaultdict(dict)
        within = defaultdict(list)
        for grade in self.unexplained:
            for host in grade.trial.hosts:
                side: set[Part] = {host}
                for uplinks, member in self._memberships(host):
                    side.add(uplinks)
                    if uplinks in grade.suspects and grade.suspects <= side:
                        through[uplinks][grade] = member
                    elif uplinks not in grade.parts and member in grade.suspects:
                        within[uplinks].append(grade)
        for uplinks in sorted(through, reverse=True):
            evidence = [grade for grade in through[uplinks] if grade in self.unexplained]
            bad = {through[uplinks][grade] for grade in evidence}
            inside = bool(within[uplinks])
            fewest = _FEWEST_TO_BLAME_A_SWITCH if inside else 2
            if len(bad) >= fewest and bad >= members[uplinks]:
                self._blame(uplinks, evidence, inside)
                for grade in within[uplinks]:
                    self.unexplained.pop(grade, None)

    def _memberships(self, host: str) -> Iterable[tuple[Uplinks, Part]]:
        """Each of the uplinks above the host, with what is next below them on the way."""
        above = self._layout.way_out(host, self._layout.top)
        below: list[Part] = [host, *above]
        return zip(above, below, strict=False)


def _hardware(grade: Grade) -> str | None:
    return grade.peers.benchmark.gpus if grade.peers else None


def partners(host: str, grades: Iterable[Grade]) -> list[str]:
    return list(dict.fromkeys(one for g in grades for one in g.trial.hosts if one != host))
