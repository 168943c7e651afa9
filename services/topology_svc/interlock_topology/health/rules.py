"""The health rules, with their defaults and a site's changes to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from interlock_topology.errors import InputError
from interlock_topology.names import quoted

MAX_RULES = 64

FLAPPING = "flapping"
LINK_DOWN = "link_down"
SILENT_AGENT = "silent_agent"
PFC_STORM = "pfc_storm"
PFC_PAUSED = "pfc_paused"

_MINUTE, _HOUR = 60.0, 3600.0

RuleChanges = Mapping[str, Mapping[str, Any]]
"""By rule and field. Only these are stored, so that a later release can improve the rest."""


class Action(StrEnum):
    OFF = "off"
    WARN = "warn"
    HOLD = "hold"
    REPLACE = "replace"
    """Holds it, and gives the jobs on it another host."""

    @property
    def holds(self) -> bool:
        return self in (Action.HOLD, Action.REPLACE)


@dataclass(frozen=True, slots=True)
class Rule:
    """A field that is None has no meaning for the rule."""

    action: Action
    counters: tuple[str, ...] | None = None
    more_than: float | None = None
    """The counters' rise, or the penalty for flapping, to which each flap adds 1."""
    within_s: float | None = None
    after_s: float | None = None
    """How long the symptom must last."""
    clear_after_s: float | None = None
    """How long it must be gone."""
    half_life_s: float | None = None
    clear_below: float | None = None
    mass_share: float | None = None
    """With more of the agents silent than this, the control network is at fault."""


def _rise(action: Action, counters: str, more_than: float, within_s: float) -> Rule:
    return Rule(action, tuple(counters.split()), more_than, within_s, 0.0, 10 * _MINUTE)


# What a NIC's peers or its job can cause only holds it. What shows its own hardware replaces it.
DEFAULT_RULES: Mapping[str, Rule] = {
    # Any three flaps in 12 hours pass 2. A penalty of 3 takes 12 quiet hours to clear.
    FLAPPING: Rule(Action.REPLACE, more_than=2, half_life_s=12 * _HOUR, clear_below=1.5),
    LINK_DOWN: Rule(Action.REPLACE, after_s=4 * _MINUTE, clear_after_s=10 * _MINUTE),
    "symbol_errors": _rise(Action.REPLACE, "symbol_error", 120, _HOUR),
    "crc_errors": _rise(
        Action.REPLACE, "port_rcv_errors rx_crc_errors_phy rx_crc_errors", 600, _MINUTE
    ),
    "icrc_errors": _rise(Action.HOLD, "rx_icrc_encapsulated", 0, _HOUR),
    "link_integrity": _rise(
        Action.REPLACE, "local_link_integrity_errors excessive_buffer_overrun_errors", 0, _HOUR
    ),
    "link_recoveries": _rise(Action.WARN, "link_error_recovery", 5, _MINUTE),
    "discards": _rise(Action.WARN, "port_xmit_discards", 6_000, _MINUTE),
    "retransmissions": _rise(
        Action.HOLD, "local_ack_timeout_err roce_adp_retrans packet_seq_err", 60_000, _MINUTE
    ),
    "receiver_not_ready": _rise(Action.HOLD, "rnr_nak_retry_err", 0, _MINUTE),
    "pcie_downgrade": Rule(Action.REPLACE, after_s=0.0, clear_after_s=0.0),
    "gpu_throttled": Rule(Action.REPLACE, after_s=_MINUTE, clear_after_s=10 * _MINUTE),
    PFC_STORM: _rise(Action.REPLACE, "pauses_sent", 60_000, 30),
    PFC_PAUSED: _rise(Action.WARN, "paused_s", 15, 30),
    "cnp_storm": _rise(Action.HOLD, "np_cnp_sent", 6_000_000, _MINUTE),
    SILENT_AGENT: Rule(Action.REPLACE, after_s=_MINUTE, clear_after_s=0.0, mass_share=0.1),
}
_OWN_RULE = _rise(Action.WARN, "", 0, _MINUTE)


def with_changes(changes: RuleChanges) -> dict[str, Rule]:
    rules = dict(DEFAULT_RULES)
    for name, fields in changes.items():
        try:
            rules[name] = _changed(rules.get(name), fields)
        except InputError as error:
            raise error.at(quoted(name)) from None
    if len(rules) > MAX_RULES:
        raise InputError(f"there may be at most {MAX_RULES} rules")
    if rules[PFC_PAUSED].action.holds:
        raise InputError(f"{PFC_PAUSED} is about a storm's victims, so it can only warn")
    return rules


def _changed(default: Rule | None, fields: Mapping[str, Any]) -> Rule:
    if default is None and "counters" not in fields:
        raise InputError(f"a new rule needs counters; the others are {', '.join(DEFAULT_RULES)}")
    base = default or _OWN_RULE
    known = [field for field in Rule.__slots__ if getattr(base, field) is not None]
    if unknown := [field for field in fields if field not in known]:
        raise InputError(f"it has no {unknown[0]}, only {', '.join(known)}")
    rule = replace(base, **fields)
    if rule.clear_below is not None and rule.clear_below > (rule.more_than or 0):
        raise InputError("clear_below may not be above more_than")
    counters = None if rule.counters is None else tuple(rule.counters)
    return replace(rule, action=Action(rule.action), counters=counters)
