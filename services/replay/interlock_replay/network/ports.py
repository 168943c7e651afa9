"""The wires on which a job's hosts send."""

import math

import numpy as np

from interlock_admission.load import GpuIndices
from interlock_replay.network.routes import Routes
from interlock_topology.arrays import Ints
from interlock_topology.topology import Topology

_MOST_CHANNELS = 1024

_Port = tuple[float, int]  # how far along its host it is, and its wire


class Ports:
    def __init__(self, topology: Topology, routes: Routes) -> None:
        self._gpus, self._routes = topology.gpus, routes
        self._nic = nic = topology.nics.of_link
        links = np.flatnonzero(nic >= 0)
        wires = np.where(routes.tail[links] < 0, links, routes.back(links))
        self._wires = wires[np.lexsort((routes.head[wires], nic[links]))]
        self._first = np.searchsorted(np.sort(nic[links]), np.arange(len(topology.nics) + 1))
        self._of_host: list[list[_Port]] = [
            [(place / len(own), wire) for place, wire in enumerate(own.tolist())]
            for own in np.split(self._wires, self._first[topology.nics.start[1:-1]])
        ]

    def of_nic(self, nic: int) -> Ints:
        """Several for a bond."""
        return self._wires[self._first[nic] : self._first[nic + 1]]

    def channels(self, hosts: Ints, gpu_indices: GpuIndices, nodes: tuple[int, ...]) -> Ints:
        """Sending wires, as [node, channel]. A channel keeps to one rail, as PXN has it."""
        by_node: list[list[_Port]] = [[] for _ in range(max(nodes) + 1)]
        for host, indices, node in zip(hosts.tolist(), gpu_indices, nodes, strict=True):
            by_node[node] += _near(indices, self._gpus.item(host), self._of_host[host])
        channels, routes = _deal(by_node), self._routes
        planes = routes.plane[routes.head[channels]]
        if (planes != planes[0]).any() and (shared := self._on_shared_planes(hosts, nodes)):
            channels = np.hstack(shared)
        for dead in np.unique(channels[routes.gbps[channels] == 0]).tolist():
            legs = self.of_nic(self._nic.item(dead % len(self._nic)))
            channels[channels == dead] = legs[routes.gbps[legs].argmax()]
        return channels

    def _on_shared_planes(self, hosts: Ints, nodes: tuple[int, ...]) -> list[Ints]:
        """Where no switch joins two rails, a flow crosses inside its host to one that all have."""
        routes, count = self._routes, max(nodes) + 1
        by_plane: dict[int, list[list[_Port]]] = {}
        for host, node in zip(hosts.tolist(), nodes, strict=True):
            for place, wire in self._of_host[host]:
                if (plane := routes.plane.item(routes.head.item(wire))) not in by_plane:
                    by_plane[plane] = [[] for _ in range(count)]
                by_plane[plane][node].append((place, wire))
        return [_deal(by_node) for by_node in by_plane.values() if all(by_node)]


def _deal(by_node: list[list[_Port]]) -> Ints:
    """As many channels as will load each node's ports evenly."""
    counts = {len(own) for own in by_node}
    width = max(*counts, min(math.lcm(*counts), _MOST_CHANNELS))
    return np.array(
        [
            [own[channel * len(own) // width][1] for channel in range(width)]
            for own in map(sorted, by_node)
        ]
    )


def _near(indices: tuple[int, ...], gpus: int, ports: list[_Port]) -> list[_Port]:
    """The ports beside these GPUs, with both dealt out in order."""
    if len(indices) == gpus:
        return ports
    count = len(ports)
    runs = (range(i * count // gpus, math.ceil((i + 1) * count / gpus)) for i in indices)
    return [ports[place] for place in {place for run in runs for place in run}]
