"""Which hosts a demand could ever use, whoever is on them now."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from interlock_admission.demand import Demand, Unsatisfiable
from interlock_topology.arrays import Bools, Ints
from interlock_topology.names import counted, quoted, some
from interlock_topology.topology import RACK, Topology


@dataclass(frozen=True, eq=False)
class Pool:
    """Hosts that are alike to a job, of which it takes `count`."""

    hosts: Bools
    count: int
    gpus_each: int
    widest_level: int


@dataclass(frozen=True, eq=False)
class Pinned:
    """The hosts that a demand names, in its order."""

    hosts: Ints
    gpus_on_host: tuple[int, ...]


class Pools:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        types = [host.gpu_type or "" for host in topology.hosts]
        self._type_names, self._type_of_host = np.unique(types, return_inverse=True)
        self._with_label = lru_cache(maxsize=256)(self._find_label)
        self.for_demand = lru_cache(maxsize=1024)(self._find_pools)
        self.pinned = lru_cache(maxsize=1024)(self._find_pinned)

    def _find_pools(self, demand: Demand) -> list[Pool]:
        """Never empty."""
        topology, widest = self._topology, self._widest_level(demand)
        eligible = self._eligible(demand)
        each, sizes = demand.gpus_per_host, np.unique(topology.gpus[eligible]).tolist()
        if each and each > sizes[-1]:
            raise Unsatisfiable("gpus_per_host", f"the largest host has {sizes[-1]} GPUs")
        pools = []
        if demand.gpus <= (each or sizes[-1]):
            pools.append(Pool(eligible & (topology.gpus >= demand.gpus), 1, demand.gpus, widest))
        for size in [each] if each else reversed(sizes):
            if demand.gpus > size and demand.gpus % size == 0:
                sized = eligible & (topology.gpus >= size if each else topology.gpus == size)
                for gpu_type in np.unique(self._type_of_host[sized]):
                    hosts = sized & (self._type_of_host == gpu_type)
                    pools.append(Pool(hosts, demand.gpus // size, size, widest))
        if not pools:
            raise Unsatisfiable(
                "gpus",
                f"{demand.gpus} GPUs neither fit on one host nor fill whole hosts of "
                f"{' or '.join(map(str, sizes))}; set gpus_per_host to take part of each",
            )
        starts = topology.domain_start[widest][:-1]
        most = [int(np.add.reduceat(pool.hosts, starts, dtype=np.int64).max()) for pool in pools]
        if large := [pool for pool, hosts in zip(pools, most, strict=True) if hosts >= pool.count]:
            return large
        raise self._too_large(demand, pools, most)

    def _too_large(self, demand: Demand, pools: list[Pool], most: list[int]) -> Unsatisfiable:
        hosts, pool = max(zip(most, pools, strict=True), key=lambda pair: pair[0] / pair[1].count)
        needs = f"the job needs {pool.count:,} hosts of one type, with {pool.gpus_each} GPUs each"
        if hosts < pool.hosts.sum() >= pool.count:
            level = self._topology.levels[pool.widest_level - RACK]
            field = "within" if demand.within else "gpus"
            return Unsatisfiable(field, f"{needs}, in one {level}; no {level} has over {hosts:,}")
        among = "the fabric has" if demand.candidates is None else "its candidates have"
        return Unsatisfiable("gpus", f"{needs}; {among} {pool.hosts.sum():,} that it could use")

    def _find_pinned(self, demand: Demand) -> Pinned:
        topology, names = self._topology, demand.hosts or ()
        widest = self._widest_level(demand)
        if service := [name for name in names if name in topology.service_hosts]:
            raise Unsatisfiable("hosts", f"{some(service)} has no GPUs")
        hosts = self._indices(names, "hosts")
        if len(repeated := [name for name, uses in Counter(names).items() if uses > 1]):
            raise Unsatisfiable("hosts", f"{some(repeated)} is listed twice")
        if unfit := np.flatnonzero(~self._eligible(demand)[hosts]).tolist():
            raise Unsatisfiable("hosts", f"{names[unfit[0]]} does not match gpu_type or selector")
        if len(types := np.unique(self._type_of_host[hosts])) > 1:
            listed = some([name or "none given" for name in self._type_names[types].tolist()])
            raise Unsatisfiable("hosts", f"a job stays on one GPU type, and these are {listed}")
        if topology.span(hosts) > widest:
            level = topology.levels[widest - RACK]
            why = "" if demand.within else ", and no switch joins two"
            raise Unsatisfiable("hosts", f"these hosts are not in one {level}{why}")

        sizes = topology.gpus[hosts].tolist()
        each = demand.gpus_per_host or (demand.gpus if len(names) == 1 else None)
        gpus_on_host = tuple([min(each, demand.gpus)] * len(names) if each else sizes)
        for name, size, gpus in zip(names, sizes, gpus_on_host, strict=True):
            if gpus > size:
                raise Unsatisfiable("hosts", f"{name} has {size} GPUs, not {gpus}")
        if sum(gpus_on_host) != demand.gpus:
            hint = f"at {each} each" if each else "whole (gpus_per_host takes part of each)"
            raise Unsatisfiable(
                "hosts",
                f"{counted(len(names), 'host')}, taken {hint}, come to {sum(gpus_on_host)} GPUs, "
                f"but gpus is {demand.gpus}",
            )
        return Pinned(hosts, gpus_on_host)

    def _widest_level(self, demand: Demand) -> int:
        levels = self._topology.levels
        if demand.within is None:
            return self._topology.top
        if (name := demand.within.lower()) not in levels:
            raise Unsatisfiable(
                "within",
                f"this fabric has no level {quoted(demand.within)}; "
                f"its levels are {', '.join(levels)}",
            )
        return levels.index(name) + RACK

    def _eligible(self, demand: Demand) -> Bools:
        """Never empty."""
        eligible = np.ones(len(self._topology.hosts), dtype=bool)
        if demand.gpu_type is not None:
            eligible &= self._with_type(demand.gpu_type)
            if not eligible.any():
                known = some([name for name in self._type_names.tolist() if name], 10) or "none"
                raise Unsatisfiable(
                    "gpu_type", f"no host has {quoted(demand.gpu_type)} GPUs; types here: {known}"
                )
        for key, value in demand.selector:
            eligible &= self._with_label(key, value)
            if not eligible.any():
                label = quoted(f"{key}={value}")
                raise Unsatisfiable("selector", f"no host that the job could use has {label}")
        if demand.candidates is not None:
            names = sorted(demand.candidates - self._topology.service_hosts)
            listed = np.zeros_like(eligible)
            listed[self._indices(names, "candidates")] = True
            eligible &= listed
            if not eligible.any():
                raise Unsatisfiable("candidates", "none is a GPU host that the job could use")
        return eligible

    def _with_type(self, gpu_type: str) -> Bools:
        matches = [name.casefold() == gpu_type.casefold() for name in self._type_names.tolist()]
        return np.array(matches)[self._type_of_host]

    def _find_label(self, key: str, value: str) -> Bools:
        labelled = np.array([host.labels.get(key) == value for host in self._topology.hosts])
        return labelled | self._with_type(value) if key == "gpu_type" else labelled

    def _indices(self, names: Iterable[str], field: str) -> Ints:
        try:
            return np.array([self._topology.host_index[name] for name in names], dtype=np.int64)
        except KeyError as missing:
            raise Unsatisfiable(field, self._topology.unknown_host(missing.args[0])) from None
