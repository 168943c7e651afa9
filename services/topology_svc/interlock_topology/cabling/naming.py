"""Finds the fabric's own names for what another tool has spelled its way."""

import re
from collections.abc import Iterable

from interlock_topology.topology import Topology

_LAST_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,9}\Z")


def node_name(topology: Topology, names: Iterable[str]) -> str | None:
    """For the first that is known, in any letter case, and with or without its DNS domain."""
    names = tuple(names)
    exact = (name for name in names if name in topology.node_index)
    return next(exact, None) or next(filter(None, map(topology.spelled_like, names)), None)


def is_same_port(intended: str, seen: str) -> bool:
    """A file may leave a switch's port out, or say 7 for what the switch calls swp7."""
    if not intended or not seen or intended.casefold() == seen.casefold():
        return True
    numbered = _LAST_NUMBER.search(seen) if intended.isdecimal() and intended.isascii() else None
    return numbered is not None and intended.lstrip("0") == numbered[0].lstrip("0")
