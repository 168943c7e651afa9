"""A verdict in words and figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from interlock_diagnosis.preflight.blame import partners
from interlock_diagnosis.preflight.grading import Fault, Grade, Peers, Reference
from interlock_diagnosis.preflight.layout import Part, Uplinks
from interlock_diagnosis.preflight.verdict import Verdict
from interlock_topology.arrays import components
from interlock_topology.formats.hostlist import compress
from interlock_topology.names import counted, some

_DID = {Fault.WRONG_SUMS: "had wrong sums", Fault.FAILED: "failed", Fault.SLOW: "ran slowly"}


def findings(verdict: Verdict) -> dict[str, Any]:
    faults = Counter(grade.fault for grade in verdict.grades)
    blamed_links = sorted(part for part in verdict.blamed if isinstance(part, Uplinks))
    doubted_links = sorted(part for part in verdict.doubts if isinstance(part, Uplinks))

    def blame(part: Part) -> dict[str, str]:
        return {"fault": verdict.blamed[part].faults[0].value, "cause": cause(verdict, part)}

    def link(uplinks: Uplinks) -> dict[str, object]:
        return {"cut": blamed_name(verdict, uplinks), "switches": verdict.layout.switches(uplinks)}

    return {
        "hosts": len(verdict.hosts),
        "runs": len(verdict.grades),
        "failed_runs": faults[Fault.FAILED],
        "wrong_sum_runs": faults[Fault.WRONG_SUMS],
        "slow_runs": faults[Fault.SLOW],
        "blamed_hosts": [{"host": h, **blame(h)} for h in verdict.hosts if h in verdict.blamed],
        "blamed_links": [link(uplinks) | blame(uplinks) for uplinks in blamed_links],
        "undecided_hosts": [
            {"host": host, "cause": _doubt(verdict, host)} for host in verdict.undecided_hosts
        ],
        "undecided_links": [link(one) | {"cause": _doubt(verdict, one)} for one in doubted_links],
        "passed_hosts": [host for host in verdict.hosts if host in verdict.passed],
        "references": [_reference(verdict, *item) for item in verdict.references.items()],
        "notes": list(_notes(verdict)),
    }


def cause(verdict: Verdict, part: Part) -> str:
    """One line of evidence against a part that is blamed."""
    blame = verdict.blamed[part]
    sentences = []
    for fault in blame.faults:
        evidence = [grade for grade in blame.evidence if grade.fault == fault]
        if isinstance(part, str):
            runs = f"its {counted(len(verdict.grades_of[part]), 'run')}"
            others = f"with {some(partners(part, evidence))}"
        else:
            runs = f"the {counted(len(verdict.grades_of[part]), 'run')} across them"
            others = f"between {some([' and '.join(g.trial.hosts) for g in evidence], 2)}"
        sentences.append(
            f"{len(evidence)} of {runs} {_DID[fault]}, {others}{_detail(verdict, evidence)}"
        )
    if blame.inside:
        sentences.append("runs inside the domain were bad too")
    return "; ".join(sentences)


def blamed_name(verdict: Verdict, part: Part) -> str:
    if isinstance(part, Uplinks) and part in verdict.blamed and verdict.blamed[part].inside:
        return f"switches of {verdict.layout.domain_name(part)}"
    return verdict.layout.name(part)


def _detail(verdict: Verdict, evidence: Sequence[Grade]) -> str:
    best = max(evidence, key=lambda grade: grade.share)
    if best.peers is None:
        return f": {best.trial.failure}" if best.fault == Fault.FAILED else ""
    reference = verdict.references[best.peers].busbw
    distance = verdict.layout.distance_name(best.peers.distance)
    source = f"like pairs reach{f' in one {distance}' if distance else ''}"
    return (
        f": at best {best.share * reference:.2f} GB/s, {best.share:.1%} of the {reference:.2f} "
        f"that {'the stated peak allows' if verdict.standard.peak else source}"
    )


def _doubt(verdict: Verdict, part: Part) -> str:
    grades = verdict.grades_of.get(part, ())
    if verdict.nothing_ran and grades:
        return "no run finished"
    if doubts := verdict.doubts.get(part):
        grade = min(doubts, key=lambda grade: len(grade.suspects or grade.trial.hosts))
        assert grade.fault
        what = f"the run of {' and '.join(grade.trial.hosts)} {_DID[grade.fault]}"
        rivals = sorted(map(verdict.layout.name, {*(grade.suspects or grade.trial.hosts)} - {part}))
        if rivals:
            return f"{what}, and the runs cannot tell it from {some(rivals)}"
        if grade.fault == Fault.SLOW and not (verdict.layout.topology or verdict.standard.peak):
            return f"{what}, but it may only be far from its partners; give --fabric or --peak"
        return f"{what}, and too few other runs confirm it"
    if any(not grade.fault for grade in grades):
        return "it ran, but there are no like pairs to compare its speed with; give --peak"
    blamed = {blamed_name(verdict, one) for g in grades for one in g.parts if one in verdict.blamed}
    if blamed:
        return f"it had no run free of {some(sorted(blamed))}"
    return "it had no good run" if grades else "it was not tested, for want of a partner like it"


def _reference(verdict: Verdict, peers: Peers, reference: Reference) -> dict[str, object]:
    return {
        "collective": peers.benchmark.collective,
        "gpu_type": " and ".join(peers.gpu_types) or peers.benchmark.gpus or None,
        "ranks": peers.benchmark.ranks or None,
        "within": verdict.layout.distance_name(peers.distance),
        "runs": reference.runs,
        "busbw_gbytes": round(reference.busbw, 2),
    }


def _notes(verdict: Verdict) -> Iterator[str]:
    if verdict.nothing_ran:
        failure, _ = Counter(grade.trial.failure for grade in verdict.grades).most_common(1)[0]
        yield f"Every run failed ({failure}). Suspect the command first: nobody is blamed."
        return
    finished = [grade for grade in verdict.grades if grade.fault in (None, Fault.SLOW)]
    if verdict.standard.peak and finished and all(grade.fault for grade in finished):
        yield f"No pair came near the stated peak of {verdict.standard.peak:g} GB/s. Check it."
    if slow := [g for g in verdict.unexplained if g.fault == Fault.SLOW and not g.suspects]:
        yield from _slow_pairs(verdict, slow, len(finished))
    uncompared = {
        part
        for reference in verdict.references.values()
        for part in reference.in_every_run
        if isinstance(part, Uplinks)
        and not any(part in known for known in (verdict.passed, verdict.blamed, verdict.doubts))
    }
    if uncompared:
        yield (
            f"The {some(list(map(verdict.layout.name, sorted(uncompared))))} were in every run at "
            "their distance, so only --peak could show them to be slow."
        )
    if unchecked := sum(not grade.trial.sums_checked for grade in finished):
        yield f"Sums were not checked in {counted(unchecked, 'run')}; nccl-tests does so with -c 1."


def _slow_pairs(verdict: Verdict, slow: Sequence[Grade], finished: int) -> Iterator[str]:
    hosts = len({host for grade in slow for host in grade.trial.hosts})
    who = f"all {hosts}" if hosts == len(verdict.hosts) else f"{hosts} of the {len(verdict.hosts)}"
    what = "the stated peak" if verdict.standard.peak else "the best pairs like them"
    yield (
        f"Under {verdict.standard.threshold * 100:g}% of {what}, with no one cause: {len(slow)} of "
        f"the {counted(finished, 'run')} that finished, with {who} hosts among them. Each of those "
        "hosts is fast with another partner, so that alone quarantines nobody."
    )
    if verdict.layout.topology:
        return
    groups = _fast_groups(verdict)
    group_of = {host: number for number, group in enumerate(groups) for host in group}
    is_split = all(len({group_of[host] for host in g.trial.hosts}) == 2 for g in slow)
    if is_split and min(map(len, groups)) > 2:
        yield (
            f"The hosts fall into {len(groups)} groups, and every one of those runs is between two "
            f"of them: {some([compress(group) for group in groups])}."
        )
    yield (
        "No topology is given, so a slow pair may be far apart, or share a slow link. "
        "With --fabric, pairs are compared at the same distance."
    )


def _fast_groups(verdict: Verdict) -> list[list[str]]:
    number = {host: index for index, host in enumerate(verdict.hosts)}
    ends = [[number[host] for host in g.trial.hosts] for g in verdict.grades if not g.fault]
    labels = components(len(number), *np.array(ends, dtype=np.int64).reshape(-1, 2).T)
    groups: dict[int, list[str]] = {}
    for host, label in zip(verdict.hosts, labels.tolist(), strict=True):
        groups.setdefault(label, []).append(host)
    return list(groups.values())
