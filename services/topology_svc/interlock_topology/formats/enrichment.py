"""Lays what Slurm knows of its nodes over the hosts of any fabric file."""

from collections.abc import Iterator, Mapping

from interlock_topology.errors import InputError
from interlock_topology.fabric import Fabric
from interlock_topology.formats.slurm_nodes import NodeIndex, SlurmNode
from interlock_topology.names import counted, quoted, some

PARTITION_LABEL = "partition/"  # one label for each, since a node may be in several


class Enrichment:
    def __init__(self, nodes: tuple[SlurmNode, ...]) -> None:
        self._nodes = nodes
        self._index = NodeIndex(nodes)
        # A Slurm that was told of no GPUs at all says nothing about them.
        self._counts_gpus = any(node.gpus for node in nodes)
        self._overruled: list[str] = []

    def apply(
        self, name: str, gpus: int | None, gpu_type: str | None, labels: Mapping[str, str]
    ) -> tuple[int | None, str | None, Mapping[str, str]]:
        node = self._index.find(name)
        if node is None:
            return gpus, gpu_type, labels
        if self._counts_gpus:
            if gpus not in (None, node.gpus):
                self._overruled.append(f"{name} ({node.gpus}, not {gpus})")
            gpus = node.gpus
        kept = {key: value for key, value in labels.items() if not key.startswith(PARTITION_LABEL)}
        partitions = {PARTITION_LABEL + partition: "true" for partition in node.partitions}
        return gpus, node.gpu_type or gpu_type, kept | partitions

    def mismatches(self, fabric: Fabric) -> Iterator[str]:
        found = {host.name: self._index.find(host.name) for host in fabric.hosts}
        matched = {node.name for node in found.values() if node}
        if not matched:
            raise InputError(
                f"--nodes has none of this file's hosts: it has {quoted(self._nodes[0].name)} "
                f"where the file has {quoted(fabric.hosts[0].name)}"
            )
        if not self._counts_gpus:
            yield "--nodes has no GPUs in any Gres, so only its partitions are used"
        if self._overruled:
            yield f"--nodes changes the number of GPUs in {some(self._overruled)}"
        if unknown := [host.name for host in fabric.hosts if host.gpus and not found[host.name]]:
            yield f"--nodes lacks {counted(len(unknown), 'GPU host')}: {some(unknown)}"
        if extra := [node.name for node in self._nodes if node.gpus and node.name not in matched]:
            yield f"the fabric lacks {counted(len(extra), 'GPU node')} of --nodes: {some(extra)}"
