"""Who is blamed, who has passed, and what is still in doubt."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from interlock_diagnosis.preflight.blame import Blame, Inquiry
from interlock_diagnosis.preflight.grading import Fault, Grade, Peers, Reference, Standard, grade
from interlock_diagnosis.preflight.layout import Layout, Part
from interlock_diagnosis.preflight.trials import Trial


@dataclass(frozen=True)
class Verdict:
    layout: Layout
    standard: Standard
    hosts: Sequence[str]
    """In network order."""
    grades: Sequence[Grade]
    grades_of: Mapping[Part, Sequence[Grade]]
    references: Mapping[Peers, Reference]
    blamed: Mapping[Part, Blame]
    doubts: Mapping[Part, Sequence[Grade]]
    """The bad trials that each could be the cause of, and that nobody is blamed for."""
    passed: Collection[Part]
    unexplained: Sequence[Grade]

    @property
    def nothing_ran(self) -> bool:
        return bool(self.grades) and all(grade.fault == Fault.FAILED for grade in self.grades)

    @property
    def undecided_hosts(self) -> list[str]:
        return [host for host in self.hosts if host not in self.passed and host not in self.blamed]


def judge(
    trials: Sequence[Trial], layout: Layout, standard: Standard, hosts: Collection[str] = ()
) -> Verdict:
    """`hosts` are those under test, of which some may not have been in a trial yet."""
    everyone = sorted({*hosts, *(host for t in trials for host in t.hosts)}, key=layout.position)
    grades, references = grade(trials, layout, standard)
    inquiry = Inquiry(grades, everyone, layout, standard)
    doubts = {
        part: own
        for part, own in _doubts(inquiry, grades, layout).items()
        if part not in inquiry.blamed
    }
    cleared = {part for one in grades for part in one.cleared}
    return Verdict(
        layout,
        standard,
        everyone,
        grades,
        dict(inquiry.grades_of),
        references,
        inquiry.blamed,
        doubts,
        passed=cleared - doubts.keys() - inquiry.blamed.keys(),
        unexplained=list(inquiry.unexplained),
    )


def _doubts(inquiry: Inquiry, grades: Sequence[Grade], layout: Layout) -> dict[Part, list[Grade]]:
    finished = {one.trial.hosts for one in grades if one.fault in (None, Fault.SLOW)}
    slow = Counter(
        host for one in inquiry.unexplained if one.fault == Fault.SLOW for host in one.trial.hosts
    )

    def doubted(one: Grade) -> Collection[Part]:
        if one.suspects:
            return one.suspects
        if one.fault == Fault.SLOW:  # each has been fast, which is enough unless it mostly is not
            return [
                host
                for host in one.trial.hosts
                if layout.topology and slow[host] > max(1, len(inquiry.grades_of[host]) / 2)
            ]
        # A launcher can fail by chance. A sum is never wrong by chance.
        is_forgiven = one.fault == Fault.FAILED and one.trial.hosts in finished
        return () if is_forgiven else one.trial.hosts

    doubts: dict[Part, list[Grade]] = {}
    for one in inquiry.unexplained:
        for part in doubted(one):
            doubts.setdefault(part, []).append(one)
    return doubts
