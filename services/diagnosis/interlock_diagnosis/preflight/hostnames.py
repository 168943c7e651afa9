"""Tells which spellings mean one host. nccl-tests cuts a name at its first dot; sites may not."""

import re
from collections import defaultdict
from collections.abc import Iterable

from interlock_topology.errors import InputError
from interlock_topology.names import quoted, some

_ADDRESS = re.compile(r"[0-9.]+")


def same_host(one: str, other: str) -> bool:
    """`gpu01` is `GPU01.example`, but `gpu01.a` is not `gpu01.b`."""
    shorter, longer = sorted((one.casefold(), other.casefold()), key=len)
    return _short(one) == _short(other) and f"{longer}.".startswith(f"{shorter}.")


def match_hosts(spellings: Iterable[str], fabric: Iterable[str] | None) -> dict[str, str]:
    """The host that each spelling means: the fabric's name for it, or else its fullest one."""
    seen = sorted(set(spellings), key=lambda name: (-len(name), name))
    known: defaultdict[str, list[str]] = defaultdict(list)
    for name in fabric or ():
        known[_short(name)].append(name)
    hosts: dict[str, str] = {}
    fullest: dict[str, str] = {}
    for name in seen:
        similar = known[_short(name)]
        matches = [name] if name in similar else [one for one in similar if same_host(one, name)]
        if len(matches) > 1:
            raise InputError(f"the host {quoted(name)} could be any of {some(matches)}")
        if not matches:
            if fabric is not None:
                hint = f"; did you mean {quoted(similar[0])}?" if similar else ""
                raise InputError(f"the fabric has no GPU host {quoted(name)}{hint}")
            similar.append(name)
        host = hosts[name] = matches[0] if matches else name
        if not same_host(other := fullest.setdefault(host, name), name):
            raise InputError(f"{quoted(other)} and {quoted(name)} cannot both be {quoted(host)}")
    return hosts


def _short(name: str) -> str:
    return name if _ADDRESS.fullmatch(name) else name.casefold().partition(".")[0]
