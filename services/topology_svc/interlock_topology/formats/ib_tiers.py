"""Works out the tier of each switch from the cabling alone."""

from collections import deque
from collections.abc import Mapping, Set

import numpy as np

from interlock_topology.arrays import components
from interlock_topology.fabric import MAX_TIER


def infer_tiers(
    neighbours: Mapping[str, Set[str]], gpu_hosts: Mapping[str, Set[str]], serving: Set[str]
) -> dict[str, int]:
    """A switch's tier is its distance from the GPU hosts, unless it leads to none of them.

    `neighbours` has every switch, `gpu_hosts` the hosts on each, and `serving` those that have
    service hosts. A service leaf is far from the GPUs too, but hangs below the switch it is on.
    """
    leaves = [switch for switch in neighbours if _is_leaf(switch, neighbours, gpu_hosts)]
    depth = _spread(dict.fromkeys(leaves, 1), neighbours, step=1)
    joining = _joining_switches(depth, neighbours, gpu_hosts, serving)
    tiers = {switch: depth[switch] for switch in sorted(joining, key=lambda s: (-depth[s], s))}
    tiers = _spread(tiers, neighbours, step=-1)
    return {switch: min(tiers.get(switch, 1), MAX_TIER) for switch in neighbours}


def _is_leaf(
    switch: str, neighbours: Mapping[str, Set[str]], gpu_hosts: Mapping[str, Set[str]]
) -> bool:
    """A spine with a host plugged in by mistake is next to leaves that have far more."""
    own = len(gpu_hosts[switch])
    return own > 0 and sum(len(gpu_hosts[other]) >= 2 * own for other in neighbours[switch]) < 2


def _spread(known: dict[str, int], neighbours: Mapping[str, Set[str]], step: int) -> dict[str, int]:
    waiting = deque(known)
    while waiting:
        switch = waiting.popleft()
        for other in sorted(neighbours[switch]):
            if other not in known:
                known[other] = max(1, known[switch] + step)
                waiting.append(other)
    return known


def _joining_switches(
    depth: Mapping[str, int],
    neighbours: Mapping[str, Set[str]],
    gpu_hosts: Mapping[str, Set[str]],
    serving: Set[str],
) -> set[str]:
    """The leaves, the switches that join what is apart below them, and those on the way up."""
    number = {switch: index for index, switch in enumerate(depth)}
    below = {s: [o for o in neighbours[s] if depth[o] < depth[s]] for s in depth}
    first_leaf: dict[str, int] = {}
    by_host = [
        (number[switch], first_leaf.setdefault(host, number[switch]))
        for switch in depth
        if depth[switch] == 1
        for host in gpu_hosts[switch]
    ]
    by_switch: list[tuple[int, int]] = []
    joining = {switch for switch in depth if depth[switch] == 1}
    for tier in range(2, min(max(depth.values(), default=0), MAX_TIER) + 1):
        rails, domains = (_labels(len(number), edges) for edges in (by_switch, by_switch + by_host))
        for switch in (switch for switch in depth if depth[switch] == tier):
            # A service leaf may be cabled to two rails; only joining two domains lifts it.
            label = domains if switch in serving else rails
            if len({label[number[other]] for other in below[switch]}) > 1:
                joining.add(switch)
            by_switch += [(number[switch], number[other]) for other in below[switch]]
    for switch in reversed(list(depth)):
        if switch in joining:
            joining.update(below[switch])
    return joining


def _labels(size: int, edges: list[tuple[int, int]]) -> list[int]:
    ends = np.array(edges, dtype=np.int64).reshape(-1, 2)
    labels: list[int] = components(size, ends[:, 0], ends[:, 1]).tolist()
    return labels
