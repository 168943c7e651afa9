"""What taking links or switches out of service would do, with every job busy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interlock_control.commands import Refusal, Why
from interlock_control.loop.running import Running
from interlock_control.loop.sharing import Sharing, Throttle
from interlock_topology.cuts import NO_CUT
from interlock_topology.names import quoted
from interlock_topology.topology import Topology

MAX_CUTS = 8192
"""Ticks wait for a preview, and any reader may ask for one."""


@dataclass(frozen=True, slots=True)
class Impact:
    job: Running
    before_gbps: float
    after_gbps: float
    throttle: Throttle | None


@dataclass(frozen=True, slots=True)
class CutChange:
    cut: str
    before_gbps: float
    after_gbps: float


@dataclass(frozen=True, slots=True)
class Preview:
    links: int
    cuts: list[CutChange]
    jobs: list[Impact]
    """Those whose rates would change, the worst off first."""


def preview_drain(now: Sharing, link_ids: Sequence[str], switches: Sequence[str]) -> Preview:
    entrants, topology = now.entrants, now.entrants.topology
    links = _find_links(topology, link_ids, switches)
    touched_cuts = np.unique(topology.cuts.of_link[:, list(links)])
    if (count := np.count_nonzero(touched_cuts != NO_CUT)) > MAX_CUTS:
        message = f"that would change {count:,} NICs and cuts; ask about at most {MAX_CUTS:,}"
        raise Refusal(Why.INVALID, message, "switches" if switches else "links")
    drained = now.capacity.copy()
    drained.set_links(dict.fromkeys(links, 0.0))
    old_gbps, new_gbps = now.capacity.cut_gbps, drained.cut_gbps
    cuts = [
        CutChange(topology.cut_name(cut), float(old_gbps[cut]), float(new_gbps[cut]))
        for cut in np.flatnonzero(old_gbps != new_gbps).tolist()
    ]
    before, after = Sharing(entrants, now.capacity), Sharing(entrants, drained)
    was, would = before.allocation.rate_gbps, after.allocation.rate_gbps
    touched = np.flatnonzero(~np.isclose(was, would, 1e-6, 0) | (before.broken != after.broken))
    share = would[touched] / entrants.contest.guarantee_gbps[touched]
    jobs = [
        Impact(entrants.jobs[n], float(was[n]), float(would[n]), after.throttle(n))
        for n in touched[np.argsort(share, kind="stable")].tolist()
    ]
    return Preview(len(links), cuts, jobs)


def _find_links(topology: Topology, link_ids: Sequence[str], switches: Sequence[str]) -> set[int]:
    fabric = topology.fabric
    nodes = {one.name: node for node, one in enumerate(fabric.switches, len(fabric.hosts))}
    for field, noun, names, known in (
        ("links", "link", link_ids, topology.link_index),
        ("switches", "switch", switches, nodes),
    ):
        for name in names:
            if name not in known:
                raise Refusal(Why.INVALID, f"the fabric has no {noun} {quoted(name)}", field)
    drained = np.zeros(len(fabric.hosts) + len(fabric.switches), dtype=bool)
    drained[[nodes[name] for name in switches]] = True
    on_switches = np.flatnonzero(drained[fabric.links.a] | drained[fabric.links.b]).tolist()
    return {*on_switches, *(topology.link_index[name] for name in link_ids)}
