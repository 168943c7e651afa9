"""Which GPUs to take on a host that a job does not fill."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from interlock_admission.ledger import gpu_mask
from interlock_admission.load import GpuIndices, all_gpus, nic_coverage
from interlock_admission.room import Room
from interlock_topology.arrays import Ints

_MOST_SHARED_CHOICES = 8
_MOST_HOSTS_TRIED = 1024  # over all the choices, so a very large job gets fewer


@lru_cache(maxsize=4096)
def gpu_choices(size: int, taken: int, count: int) -> tuple[tuple[int, ...], ...]:
    """Aligned blocks first: they share a PCIe switch, and leave the other blocks whole."""
    free = [index for index in range(size) if not taken >> index & 1]
    blocks = (tuple(range(first, first + count)) for first in range(0, size - count + 1, count))
    aligned = (block for block in blocks if not taken & gpu_mask(block))
    runs = (tuple(free[first : first + count]) for first in range(len(free) - count + 1))
    return tuple(dict.fromkeys((*aligned, *runs)))


def best_gpus(room: Room, host: int, count: int) -> tuple[tuple[int, ...], float]:
    """The free GPUs whose NICs have the most room, and the Gbit/s that those can send in all."""
    topology = room.topology
    size, nics = int(topology.gpus[host]), slice(*topology.nics.start[host : host + 2])
    choices = gpu_choices(size, room.taken[host], count)
    if nics.start == nics.stop:
        return choices[0], 0.0
    coverage = np.array([nic_coverage(size, nics.stop - nics.start, own) for own in choices])
    gbps = coverage * topology.nominal_gbps[nics]
    limits = np.divide(room.headroom(nics), gbps, out=np.full(gbps.shape, np.inf), where=gbps > 0)
    sendable = limits.min(axis=1) * gbps.sum(axis=1)
    best = int(sendable.round(6).argmax())
    return choices[best], float(sendable[best])


def gpu_assignments(room: Room, hosts: Ints, counts: Sequence[int]) -> Iterator[GpuIndices]:
    """The same indices on every host first, which keeps a job on the same rails throughout."""
    sizes, listed = room.topology.gpus[hosts].tolist(), hosts.tolist()
    if sizes == list(counts):
        yield tuple(map(all_gpus, sizes))
        return
    taken_anywhere = 0
    for host in listed:
        taken_anywhere |= room.taken[host]
    shared = gpu_choices(min(sizes), taken_anywhere, counts[0])
    tries = max(1, min(_MOST_SHARED_CHOICES, _MOST_HOSTS_TRIED // len(listed)))
    for indices in shared[:tries]:
        yield (indices,) * len(listed)
    if not shared or tries > 1:
        yield tuple(best_gpus(room, host, counts[0])[0] for host in listed)
