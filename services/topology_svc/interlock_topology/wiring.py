"""Which links carry the GPU hosts' traffic, and which nodes they join at each level."""

from dataclasses import dataclass

import numpy as np

from interlock_topology.arrays import Bools, Ints, components
from interlock_topology.fabric import Fabric
from interlock_topology.strays import find_strays

# Above the racks a partial mesh may be the design, so a stray must be plainly the exception.
_MIN_HOME_SHARE_OF_DOMAIN = 0.75
_MIN_HOME_SHARE_OF_HOST = 0.5


@dataclass(frozen=True, eq=False)
class Wiring:
    tier: Ints  # by node
    lower: Ints  # by link: the end that is nearer to the hosts
    upper: Ints
    counted: Bools  # links that join domains and make up cuts
    stray: Bools  # links left out because they would merge two domains
    bridge: Bools  # links within a tier that are the only way between two parts
    joined: Ints  # [level, node]: equal for nodes that switches up to that tier join

    @property
    def top(self) -> int:
        return len(self.joined) - 1


def trace_wiring(fabric: Fabric) -> Wiring:
    tier = fabric.node_tiers()
    links = fabric.links
    upward = tier[links.a] <= tier[links.b]
    lower, upper = np.where(upward, links.a, links.b), np.where(upward, links.b, links.a)
    sideways = tier[lower] == tier[upper]
    used = _reached_from_gpus(fabric, tier, lower, upper)
    live = used[lower] & (lower != upper)
    link_tier = tier[upper]
    top = max(1, int(tier[used].max()))

    def join(chosen: Bools) -> Ints:
        return components(len(tier), lower[chosen], upper[chosen])

    climbing = live & ~sideways
    label = np.arange(len(tier))
    for level in range(1, top + 1):
        step = np.flatnonzero(climbing & (link_tier == level))
        share = _MIN_HOME_SHARE_OF_HOST if level == 1 else _MIN_HOME_SHARE_OF_DOMAIN
        climbing[step[find_strays(label[lower[step]], upper[step], share)]] = False
        label = join(climbing & (link_tier <= level))

    # An uplink that is the only way between two parts is no mistake.
    climbing |= live & ~sideways & (tier[lower] > 0) & (label[lower] != label[upper])
    label = join(climbing)
    bridge = live & sideways & (label[lower] != label[upper])
    joined = np.stack([join((climbing | bridge) & (link_tier <= n)) for n in range(top + 1)])
    level_of_link = np.minimum(link_tier, top)
    stray = live & (joined[level_of_link, lower] != joined[level_of_link, upper])
    counted = (live & ~sideways & ~stray) | bridge
    return Wiring(tier, lower, upper, counted, stray, bridge, joined)


def _reached_from_gpus(fabric: Fabric, tier: Ints, lower: Ints, upper: Ints) -> Bools:
    """Nodes that traffic reaches without going down. A service leaf joins no zones or rails."""
    used = np.zeros(len(tier), dtype=bool)
    used[: len(fabric.hosts)] = [host.gpus > 0 for host in fabric.hosts]
    for level in range(1, int(tier.max()) + 1):
        arriving = tier[upper] == level
        used[upper[arriving & used[lower]]] = True
        sideways = arriving & (tier[lower] == level)
        if sideways.any():
            chain = components(len(tier), lower[sideways], upper[sideways])
            used |= np.isin(chain, chain[used])
    return used
