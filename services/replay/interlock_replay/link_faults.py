"""Links that are slow or down for a time."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from interlock_replay.spans import read_spans
from interlock_replay.times import TimeStyle
from interlock_topology.errors import InputError
from interlock_topology.formats.text import read_text
from interlock_topology.names import quoted
from interlock_topology.topology import Topology

MEAN_REPAIR_S = 4 * 3600.0


@dataclass(frozen=True, slots=True)
class LinkFault:
    link: int
    start_s: float
    end_s: float
    gbps: float = 0.0


def read_link_faults(path: Path, style: TimeStyle, topology: Topology) -> list[LinkFault]:
    try:
        spans = read_spans(read_text(path), style, "link", ("link", "linkid"), with_rate=True)
        if not spans:
            raise InputError("expected rows under the columns link, start, end and perhaps gbps")
        for span in spans:
            if span.name not in topology.link_index:
                raise InputError(f"line {span.line}: the fabric has no link {quoted(span.name)}")
            if span.gbps < 0:
                raise InputError(f"line {span.line}: the rate is below 0")
    except InputError as error:
        raise error.at(str(path)) from None
    index = topology.link_index
    return [LinkFault(index[span.name], span.start_s, span.end_s, span.gbps) for span in spans]


def random_link_faults(
    topology: Topology, count: int, first_s: float, last_s: float, seed: int
) -> list[LinkFault]:
    """Of five: two take an uplink down, one halves one, one halves a NIC, one stops a spine."""
    rng, links, wiring = random.Random(seed), topology.fabric.links, topology.wiring
    nics = np.flatnonzero(topology.nics.of_link >= 0).tolist()
    uplinks = np.flatnonzero(wiring.counted & (wiring.tier[wiring.lower] > 0)).tolist()
    faults = []
    for _ in range(count if nics else 0):
        start_s = rng.uniform(first_s, last_s)
        end_s, kind = start_s + rng.expovariate(1 / MEAN_REPAIR_S), rng.randrange(5)
        link = rng.choice(uplinks if uplinks and kind else nics)
        if not uplinks or kind < 2:
            faults.append(LinkFault(link, start_s, end_s, links.gbps.item(link) / 2))
        else:
            down = topology.links_at(wiring.upper.item(link)).tolist() if kind == 2 else [link]
            faults += (LinkFault(one, start_s, end_s) for one in down)
    return faults


def changes_of_rate(
    topology: Topology, faults: Sequence[LinkFault]
) -> list[tuple[float, int, float]]:
    """Each one's time, link and new rate, in order. Of faults that overlap, the worst counts."""
    edges = [(one.start_s, False, one.link, one.gbps) for one in faults]
    edges += [(one.end_s, True, one.link, one.gbps) for one in faults]
    limits: dict[int, list[float]] = defaultdict(list)
    changes = []
    for time, is_end, link, gbps in sorted(edges):
        (limits[link].remove if is_end else limits[link].append)(gbps)
        changes.append((time, link, min([topology.fabric.links.gbps.item(link), *limits[link]])))
    return changes
