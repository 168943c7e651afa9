"""The same requests, from the same free hosts, to a real slurmctld and to `slurm-tree`."""

import random
from typing import NamedTuple

import numpy as np

from interlock_admission.demand import Demand
from interlock_replay.baselines import BASELINES
from interlock_replay.baselines.hosts import placer
from interlock_replay.baselines.slurm import Tree
from interlock_topology.formats.slurm import write_tree
from support.rooms import offer_from, room_with
from support.slurm import fake_cluster

FULL = 0.8


class TreeOf2022(Tree):
    """The two rules in which Slurm 22.05 is seen to differ from the release of 2026."""

    def count_as_taken(self, leaf):
        """Switches keep the free counts that they had before the job."""

    def nearer_leaf_wins(self, lead, fits):
        return lead >= 0


class Answers(NamedTuple):
    real: list[int]
    baseline: list[int]
    with_rules_of_2022: list[int]


def ask_both(folder, topology, requests, seed):
    """Jobs of up to a quarter of the hosts come, and end at random. Slurm's answers stand."""
    rng, names = random.Random(seed), [host.name for host in topology.hosts]
    placers = BASELINES["slurm-tree"], placer(lambda choice: TreeOf2022(choice).allocate())
    is_free, running = np.ones(len(names), dtype=bool), {}
    with fake_cluster(folder, names, write_tree(topology)) as slurm:
        for _ in range(requests):
            count, ended = round((len(names) / 4) ** rng.random()), []
            while is_free.sum() < max(count, (1 - FULL) * len(names) + count / 2):
                ended.append(rng.choice(list(running)))
                is_free[running.pop(ended[-1])] = True
            if ended:
                slurm.cancel(*ended)
            demand = Demand(count * int(topology.gpus[0]), gbps=1e-6)
            room = room_with(topology, topology.gpus * is_free)
            ours = [offer_from(place, demand, room).hosts.tolist() for place in placers]
            job = slurm.allocate(count)
            running[job] = [topology.host_index[name] for name in slurm.nodes(job)]
            is_free[running[job]] = False
            yield Answers(sorted(running[job]), *ours)
