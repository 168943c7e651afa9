"""Kueue's BestFit, for a pod on each host and a preferred topology of one rack."""

import numpy as np

from interlock_replay.baselines.hosts import Choice, tightest
from interlock_topology.arrays import Ints
from interlock_topology.topology import NVLINK, RACK


def choose(choice: Choice) -> Ints:
    """Up to the tightest domain that holds the job, and then down through as few as will do."""
    topology, count = choice.topology, choice.count
    level = RACK
    while (domain := tightest(choice.open_by_domain(level), count)) is None:
        level += 1
    chosen = np.array([domain])
    while level > (NVLINK if topology.has_nvlink_domains else RACK):
        # The children of all that were chosen compete for the whole job, not for a parent's share.
        children = np.concatenate([topology.children(level, parent) for parent in chosen.tolist()])
        level -= 1
        chosen = children[_pick(choice.open_by_domain(level)[children], count)]
    hosts = np.concatenate([choice.open_in(level, domain) for domain in chosen.tolist()])
    return choice.fullest(hosts, count)


def _pick(free: Ints, count: int) -> Ints:
    """Positions, ascending: the emptiest domains whole, and the tightest for the remainder."""
    emptiest = np.argsort(-free, kind="stable")
    whole = int(np.searchsorted(free[emptiest].cumsum(), count))
    taken, unused = emptiest[:whole], emptiest[whole:]
    last = tightest(free[unused], count - int(free[taken].sum()))
    return np.sort(np.append(taken, unused[last]))
