"""From checks to holds, as far as the breaker allows."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from interlock_control import holds, replacing
from interlock_control.commands import (
    LiftHold,
    Refusal,
    ReportHealth,
    ResetBreaker,
    SetBreaker,
    SetRules,
    Why,
)
from interlock_control.events import Kind
from interlock_control.records import Changes, Records
from interlock_control.state import Edit, State
from interlock_topology.errors import InputError
from interlock_topology.health.checks import (
    Check,
    Verdict,
    after,
    find_check,
    is_outdated,
)
from interlock_topology.health.rules import Action, with_changes
from interlock_topology.holds import Hold
from interlock_topology.names import quoted
from interlock_topology.parts import Part, Sort, has_part, hosts_behind, links_of

MAX_OUTSIDE_CHECKS = 32
_LEAST_OF_A_CUT = 0.5
_CLOCKS_DIFFER_S = 300.0


def report(edit: Edit, command: ReportHealth) -> None:
    """The breaker judges the verdicts together, so a check that fails everywhere holds nothing."""
    records = edit.state.records
    if not command.from_rules:
        _check_outside(records, command.verdicts, edit.now)
    for part, new in command.verdicts:
        if command.from_rules:  # they may have changed since it was judged
            rule = records.site.rules.get(new.name)
            if rule is None or (rule.action is Action.OFF and not new.healthy):
                continue
            new = replace(new, action=rule.action)
        old = find_check(records.checks.get(part, ()), new.name)
        if command.from_rules or not is_outdated(new, old):
            _record(edit, part, old, after(old, new, edit.now))
    _quarantine(edit)


def lift(edit: Edit, command: LiftHold) -> None:
    """Lifting a check's hold also forgets the check, or the hold would be placed again."""
    if command.part not in edit.state.records.checks:
        holds.find_holds(edit.state.records, command.part)
    holds.drop_hold(edit, command.part, command.owner)
    for check in edit.state.records.checks.get(command.part, ()):
        if check.owner == command.owner:
            _write(edit, command.part, check.name, None)
            if not check.healthy:
                edit.log(Kind.FAULT_CLEARED, str(command.part), "by hand", check=check.name)
    if edit.state.withheld:
        _quarantine(edit)


def follow_links(edit: Edit) -> None:
    """After a repair a cut can spare a poor link, and after a fault it may need one back."""
    state, records = edit.state, edit.state.records
    if state.links_judged is records.links_mark:
        return
    for part in [part for part in records.holds if part.sort is not Sort.HOST]:
        held = [one for one in records.checks.get(part, ()) if one.wants_hold]
        for check in held if held and not _can_be_spared(state, part) else ():
            holds.drop_hold(edit, part, check.owner)
            state.withheld.add((part, check.name))
    _quarantine(edit)
    state.links_judged = records.links_mark


def set_rules(edit: Edit, command: SetRules) -> None:
    records, site = edit.state.records, edit.state.records.site
    changes = dict(site.rule_changes)
    for name, fields in command.changes.items():
        changes[name] = {} if fields is None else {**changes.get(name, {}), **fields}
    changes = {name: fields for name, fields in changes.items() if fields}
    try:
        rules = with_changes(changes)
    except InputError as error:
        raise Refusal(Why.INVALID, str(error), "rules") from None
    if changes == site.rule_changes:
        return
    edit.write(Changes(site=replace(site, rule_changes=changes)))
    edit.log(Kind.RULES_SET, "health", ", ".join(command.changes), rules=dict(command.changes))
    for part, old in _failing(records):
        action = rules[old.name].action if old.name in rules else Action.OFF
        if old.name in site.rules and action is not old.action:
            new = replace(old, action=action, healthy=action is Action.OFF, observed_at=edit.now)
            _record(edit, part, old, after(old, new, edit.now))
    _quarantine(edit)


def set_breaker(edit: Edit, command: SetBreaker) -> None:
    site = edit.state.records.site
    old = site.breaker
    breaker = replace(
        command.breaker, tripped_at=old.tripped_at, cause=old.cause, reset_at=old.reset_at
    )
    if breaker != site.breaker:
        edit.write(Changes(site=replace(site, breaker=breaker)))
        cause = f"it trips past {breaker.share:.0%} of the hosts in {breaker.window_s:g} s"
        edit.log(Kind.BREAKER_SET, "health", cause)


def reset_breaker(edit: Edit, command: ResetBreaker) -> None:
    """The operator has looked, so all that is at fault now is held, however much that is."""
    site = edit.state.records.site
    if site.breaker.tripped_at is not None:
        breaker = replace(site.breaker, tripped_at=None, cause=None, reset_at=edit.now)
        edit.write(Changes(site=replace(site, breaker=breaker)))
        edit.log(Kind.BREAKER_RESET, "health", f"was: {site.breaker.cause}")
        _hold(edit, _withheld(edit.state))


def _check_outside(records: Records, verdicts: Collection[Verdict], now: float) -> None:
    names: dict[Part, set[str]] = {}
    for part, check in verdicts:
        holds.find_holds(records, part)
        if check.name in records.site.rules:
            raise Refusal(Why.INVALID, f"{quoted(check.name)} is a rule's name", "check")
        if check.observed_at > now + _CLOCKS_DIFFER_S:
            raise Refusal(Why.INVALID, "that is in the future; give seconds", "observed_at")
        own = names.setdefault(part, {one.name for one in records.checks.get(part, ())})
        own.add(check.name)
        if len(own - records.site.rules.keys()) > MAX_OUTSIDE_CHECKS:
            message = f"{quoted(part.name)} may have at most {MAX_OUTSIDE_CHECKS} checks"
            raise Refusal(Why.INVALID, message, "check")


def _record(edit: Edit, part: Part, old: Check | None, new: Check) -> None:
    if new == old:
        return
    _write(edit, part, new.name, new)
    if new.healthy == (old is not None and not old.healthy):
        kind = Kind.FAULT_CLEARED if new.healthy else Kind.FAULT_RAISED
        edit.log(kind, str(part), new.cause, check=new.name)
    hold = holds.find_hold(edit.state.records, part, new.owner)
    if not new.wants_hold:
        holds.drop_hold(edit, part, new.owner)
    elif hold and hold.cause != new.cause:
        holds.put_hold(edit, part, replace(hold, cause=new.cause), quietly=True)
    is_worse = old is None or old.action is not new.action
    if new.wants_hold and not hold:
        edit.state.withheld.add((part, new.name))
    elif not new.healthy and new.action is Action.REPLACE and part.sort is Sort.HOST and is_worse:
        replacing.hosts_failed(edit, {part.name: new})


def _write(edit: Edit, part: Part, name: str, check: Check | None) -> None:
    others = [one for one in edit.state.records.checks.get(part, ()) if one.name != name]
    checks = tuple(sorted([*others, check] if check else others, key=lambda one: one.name))
    edit.write(Changes(checks={part: checks or None}))
    if not (check and check.wants_hold):
        edit.state.withheld.discard((part, name))
    if part.sort is Sort.HOST and edit.state.short_of_hosts:
        edit.state.review_soon()


def _failing(records: Records) -> list[Verdict]:
    return [(part, one) for part, own in records.checks.items() for one in own if not one.healthy]


def _withheld(state: State) -> list[Verdict]:
    checks = state.records.checks
    return [(p, c) for p, name in sorted(state.withheld) if (c := find_check(checks[p], name))]


def _quarantine(edit: Edit) -> None:
    state, site = edit.state, edit.state.records.site
    if not state.withheld or site.breaker.tripped_at is not None:
        return
    topology = state.planner.topology
    wanted = [(part, check) for part, check in _withheld(state) if _can_be_spared(state, part)]
    since: dict[int, float] = {}
    for part, own in state.records.holds.items():
        owners = {check.owner for check in state.records.checks.get(part, ())}
        # A host that has recovered is still lost while the job that left it may be there.
        lost = (h for h in own if h.owner in owners or h.owner.startswith(replacing.OWNER_PREFIX))
        for hold in lost:
            for host in hosts_behind(topology, part):
                since[host] = min(hold.since, since.get(host, hold.since))
    new = {host for part, _ in wanted for host in hosts_behind(topology, part)} - since.keys()
    window_began = max(edit.now - site.breaker.window_s, site.breaker.reset_at or -math.inf)
    recent = len(new) + sum(at > window_began for at in since.values())
    if new and (why := site.breaker.objection(recent, len(new) + len(since), len(topology.hosts))):
        breaker = replace(site.breaker, tripped_at=edit.now, cause=why)
        edit.write(Changes(site=replace(site, breaker=breaker)))
        edit.log(Kind.BREAKER_TRIPPED, "health", why)
    else:
        _hold(edit, wanted)


def _hold(edit: Edit, verdicts: Iterable[Verdict]) -> None:
    failed = {}
    for part, check in verdicts:
        if _can_be_spared(edit.state, part):
            edit.state.withheld.remove((part, check.name))
            if holds.find_hold(edit.state.records, part, check.owner) is None:
                holds.put_hold(edit, part, Hold(check.owner, check.cause, edit.now))
            if part.sort is Sort.HOST and check.action is Action.REPLACE:
                failed[part.name] = check
    if failed:
        replacing.hosts_failed(edit, failed)


def _can_be_spared(state: State, part: Part) -> bool:
    """No check takes a cut below half: a poor uplink is better than none."""
    topology, capacity = state.planner.topology, state.planner.capacity
    if part.sort is Sort.HOST or not has_part(topology, part):
        return True
    links = links_of(topology, part)
    cuts = np.unique(topology.cuts.of_link[1:, links])
    for cut in cuts[cuts >= 0].tolist():
        members = topology.cuts.links(cut)
        rates, gone = capacity.link_gbps[members], np.isin(members, links)
        least = _LEAST_OF_A_CUT * topology.fabric.links.gbps[members].sum()
        if rates[~gone].sum() < least:
            return False
    return True
