"""A scheduler with no topology: first fit, in the order of the hosts' names."""

from functools import lru_cache

import numpy as np

from interlock_replay.baselines.hosts import Choice
from interlock_topology.arrays import Ints
from interlock_topology.names import natural_key
from interlock_topology.topology import Topology


def choose(choice: Choice) -> Ints:
    """Domains that a job may not span are its partitions, and it gets the first that holds it."""
    by_name = _by_name(choice.topology)
    hosts = by_name[choice.is_open[by_name]]
    partition = choice.topology.domain_of[choice.widest_level, hosts]
    holds = choice.open_by_domain(choice.widest_level) >= choice.count
    first = partition[holds[partition].argmax()]
    return choice.fullest(hosts[partition == first], choice.count)


@lru_cache(maxsize=1)
def _by_name(topology: Topology) -> Ints:
    keys = [natural_key(host.name) for host in topology.hosts]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))
