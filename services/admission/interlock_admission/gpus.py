"""Which GPUs to take on a host that a job does not fill."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from interlock_admission.demand import Demand
from interlock_admission.ledger import TOLERANCE, gpu_mask
from interlock_admission.load import GpuIndices, nic_coverage, whole_hosts
from interlock_admission.room import Offer, Room
from interlock_topology.arrays import Bools, Floats, Ints

_MOST_SHARED_CHOICES = 8
_MOST_HOSTS_TRIED = 1024  # over all those choices, so a very large job gets fewer


@lru_cache(maxsize=4096)
def gpu_choices(size: int, taken: int, count: int) -> GpuIndices:
    """Aligned blocks first: they share a PCIe switch, and leave the other blocks whole."""
    free = [index for index in range(size) if not taken >> index & 1]
    blocks = (tuple(range(first, first + count)) for first in range(0, size - count + 1, count))
    aligned = (block for block in blocks if not taken & gpu_mask(block))
    runs = (tuple(free[first : first + count]) for first in range(len(free) - count + 1))
    return tuple(dict.fromkeys((*aligned, *runs)))


def offer_on(demand: Demand, hosts: Ints, counts: Sequence[int], room: Room) -> Offer:
    """The best offer on these hosts, in this order."""
    offers = []
    for gpu_indices in _assignments(room, hosts, counts):
        offers.append(room.offer(demand, hosts, gpu_indices))
        if offers[-1].in_full:
            return offers[-1]
    return min(offers, key=room.rank)


def sendable_gbps(room: Room, hosts: Bools, count: int) -> Floats:
    """What `count` free GPUs could send from each of these hosts. Other entries mean nothing."""
    topology = room.topology
    gbps = topology.line_gbps * (count * (1 + TOLERANCE))
    gbps *= room.host_health
    if count < topology.most_gpus:
        partial = np.flatnonzero(hosts & (topology.gpus > count))
        for alike, _, by_choice in _sendable_by_choice(room, partial, count):
            gbps[partial[alike]] = by_choice.max(axis=0)
    return gbps


def _assignments(room: Room, hosts: Ints, counts: Sequence[int]) -> Iterator[GpuIndices]:
    """The same indices on every host first, which keeps a job on the same rails throughout."""
    sizes = room.topology.gpus[hosts].tolist()
    if sizes == list(counts):
        yield whole_hosts(tuple(sizes))
        return
    taken_anywhere = 0
    for host in hosts.tolist():
        taken_anywhere |= room.taken[host]
    tries = min(_MOST_SHARED_CHOICES, _MOST_HOSTS_TRIED // len(hosts))
    for indices in gpu_choices(min(sizes), taken_anywhere, counts[0])[:tries]:
        yield (indices,) * len(hosts)
    roomiest = {
        position: choices[best]
        for alike, choices, by_choice in _sendable_by_choice(room, hosts, counts[0])
        for position, best in zip(alike, by_choice.round(6).argmax(axis=0).tolist(), strict=True)
    }
    yield tuple(roomiest[position] for position in range(len(hosts)))


def _sendable_by_choice(
    room: Room, hosts: Ints, count: int
) -> Iterator[tuple[list[int], GpuIndices, Floats]]:
    """For each set of like hosts: their positions, their choices, and Gbit/s as [choice, host]."""
    topology = room.topology
    first_nic = topology.nics.start[hosts]
    nic_counts = (topology.nics.start[hosts + 1] - first_nic).tolist()
    taken = map(room.taken.__getitem__, hosts.tolist())
    alike = defaultdict(list)
    for position, key in enumerate(
        zip(topology.gpus[hosts].tolist(), nic_counts, taken, strict=True)
    ):
        alike[key].append(position)
    for (size, nic_count, mask), positions in alike.items():
        choices = gpu_choices(size, mask, count)
        nics = first_nic[positions] + np.arange(nic_count)[:, None]
        nominal = topology.nominal_gbps[nics]
        free_share = room.headroom(nics) / nominal
        by_choice = np.zeros((len(choices), len(positions)))
        for row, indices in zip(by_choice, choices, strict=True):
            coverage = nic_coverage(size, nic_count, indices)[:, None]
            if (used := coverage[:, 0] > 0).any():
                limit = (free_share[used] / coverage[used]).min(axis=0)
                row[:] = limit * (nominal[used] * coverage[used]).sum(axis=0)
        yield positions, choices, by_choice
