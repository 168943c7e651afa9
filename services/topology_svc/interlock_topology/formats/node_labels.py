"""From Kubernetes nodes to a fabric by their labels, and from a fabric to labels."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_TIER, Host
from interlock_topology.formats import label_schemes as known
from interlock_topology.formats.label_schemes import Scheme, value_of
from interlock_topology.formats.numbers import parse_count
from interlock_topology.formats.reading import Assumed, Notes, Reading
from interlock_topology.formats.tree import TreeHost, build_tree, switches_on_paths
from interlock_topology.names import UniqueNames, counted, quoted, some
from interlock_topology.topology import RACK, Topology

_NODE_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*")
_MAX_NODE_NAME = 253
_NOT_IN_A_VALUE = re.compile(r"[^A-Za-z0-9._-]")
_MAX_VALUE = 55  # Kubernetes allows 63; the rest is room for a number


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str]
    capacity: Mapping[str, str] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"node {quoted(self.name)}"


def read(nodes: Sequence[Node], notes: Notes, format_name: str) -> Reading:
    counts = [_gpu_count(node) for node in nodes]
    has_gpus = [
        bool(value_of(node.labels, *known.GPU_TYPE) if count is None else count)
        for node, count in zip(nodes, counts, strict=True)
    ]
    is_silent = not any(has_gpus) and all(count is None for count in counts)
    gpu_nodes = [node for node, has in zip(nodes, has_gpus, strict=True) if has]
    scheme, keys = _choose_tiers(gpu_nodes or nodes, notes)
    hosts = []
    for node, count, has in zip(nodes, counts, has_gpus, strict=True):
        # Where no node says that it has GPUs, those on the fabric are taken to.
        expected = value_of(node.labels, *keys) if is_silent else has
        hosts.append(TreeHost(_host(node, count if expected else 0, keys, notes), node.place))
    if service := [entry.host.name for entry in hosts if not entry.host.gpus]:
        if len(service) == len(hosts):
            raise InputError("no node has GPUs")
        notes.warnings.append(f"no GPUs in {counted(len(service), 'node')}: {some(service)}")
    if any(entry.host.nvlink_domain for entry in hosts):
        used = [key for key in known.NVLINK_DOMAIN if any(key in node.labels for node in nodes)]
        notes.assumed.append(Assumed(f"NVLink joins the nodes that share {' or '.join(used)}"))

    with_gpus = [node for node, entry in zip(nodes, hosts, strict=True) if entry.host.gpus]
    paths = _paths(with_gpus, scheme, keys, notes)
    if alike := list(_lookalikes(with_gpus, keys)):
        notes.warnings.append(f"labels that look alike are different switches: {some(alike)}")
    linked = [entry for entry in hosts if entry.host.name in paths]
    switches = switches_on_paths(linked, [paths[entry.host.name] for entry in linked])
    found = {"nodes": len(nodes), "labels": scheme.name, "switches": len(switches)}
    return notes.finish(format_name, build_tree(hosts, switches, notes), found)


def _gpu_count(node: Node) -> int | None:
    def numbers(source: Mapping[str, str], keys: Sequence[str]) -> list[int]:
        found = []
        for key in (key for key in keys if source.get(key)):
            try:
                found.append(parse_count(source[key]))
            except InputError as error:
                raise error.at(f"{node.place}: {key}") from None
        return found

    replicas = max([1, *numbers(node.labels, [known.GPU_REPLICAS])])
    stated = [count // replicas for count in numbers(node.capacity, known.GPU_RESOURCES)]
    stated += numbers(node.labels, known.GPU_COUNT)  # capacity is 0 while the plugin is down
    return next(filter(None, stated), 0) if stated else None


def _host(node: Node, gpus: int | None, keys: Sequence[str], notes: Notes) -> Host:
    return notes.host(
        node.name,
        gpus,
        value_of(node.labels, *known.GPU_TYPE),
        {key: value for key, value in node.labels.items() if key not in keys},
        value_of(node.labels, *known.NVLINK_DOMAIN),
    )


def _choose_tiers(nodes: Sequence[Node], notes: Notes) -> tuple[Scheme, list[str]]:
    """The scheme that the most nodes have, and its keys from the lowest."""
    in_use = {key for node in nodes for key in known.keys_with_values(node.labels)}

    def coverage(scheme: Scheme) -> int:
        telling = set(scheme.keys(in_use)) - known.AMBIGUOUS
        return sum(
            not telling.isdisjoint(known.keys_with_values(n.labels)) for n in nodes if telling
        )

    if named := notes.assumptions.tiers:
        scheme, keys = Scheme("custom"), list(dict.fromkeys(named))
        if missing := [key for key in keys if key not in in_use]:
            close = difflib.get_close_matches(missing[0], sorted(in_use)[:1000], n=1)
            hint = f"; did you mean {quoted(close[0])}?" if close else ""
            raise InputError(f"--tiers names {quoted(missing[0])}, which no GPU node has{hint}")
    else:
        scheme = max(known.SCHEMES, key=lambda one: (coverage(one), bool(one.keys(in_use))))
        keys = scheme.keys(in_use)
    if not keys:
        raise InputError(
            "no GPU node has a topology label of Topograph, AWS, GKE, OCI or Nebius; "
            "name your own with --tiers"
        )
    if len(keys) + scheme.joined > MAX_TIER:
        raise InputError(f"the labels name more than the limit of {MAX_TIER} tiers")
    notes.assume("tiers", f"tiers from the lowest: {', '.join(keys)}")
    return scheme, keys


def _paths(
    nodes: Sequence[Node], scheme: Scheme, keys: Sequence[str], notes: Notes
) -> dict[str, tuple[str, ...]]:
    """Each node's switches from the top. Where one is not named, what is below has its own."""
    paths, zones = {}, {}
    unlabelled, partial = [], []
    for node in nodes:
        values = [value_of(node.labels, key) for key in keys]
        lowest = next(filter(None, values), None)
        if lowest is None:
            unlabelled.append(node.name)
            continue
        below = lowest if scheme.from_top else node.name
        if not all(values[values.index(lowest) if scheme.from_top else 0 :]):
            partial.append(node.name)
        path = []
        for tier, value in enumerate(values, 1):
            path.append(value or f"{below}-tier{tier}")
            below = value or below
        paths[node.name] = tuple(reversed(path))
        zones[node.name] = value_of(node.labels, known.ZONE) or "root"
    if not paths:
        raise InputError(f"no GPU node has the label {keys[0]}")
    if unlabelled:
        notes.warnings.append(
            f"no topology labels on {counted(len(unlabelled), 'GPU node')}, "
            f"left without a link: {some(unlabelled)}"
        )
    if partial:
        notes.warnings.append(
            f"a tier's label is missing on {counted(len(partial), 'GPU node')}, "
            f"taken to share no switch of that tier: {some(partial)}"
        )
    tops = {(zones[name], path[0]) for name, path in paths.items()}
    if scheme.joined and len(tops) > len(set(zones.values())):
        notes.assumed.append(Assumed("one root switch joins each availability zone"))
        return {name: (zones[name], *path) for name, path in paths.items()}
    return paths


def _lookalikes(nodes: Sequence[Node], keys: Sequence[str]) -> Iterator[str]:
    """Kubernetes tells `Rack1` from `rack1`, but whoever typed them may not have."""
    for key in keys:
        first: dict[str, str] = {}
        for value in dict.fromkeys(filter(None, (value_of(node.labels, key) for node in nodes))):
            folded = unicodedata.normalize("NFKC", value).casefold().strip(" .")
            if first.setdefault(folded, value) != value:
                yield f"{quoted(first[folded])} and {quoted(value)}"


def write(topology: Topology) -> str:
    """Nodes that have only Topograph's labels, for `kubectl apply --server-side`."""
    switches = UniqueNames(separator="-")
    tiers = [
        [
            switches.claim(_label_value(topology.domain_name(level, domain)))
            for domain in range(topology.domain_count(level))
        ]
        for level in range(RACK, topology.top + 1)
    ]
    unique = UniqueNames(separator="-")
    nvlink = dict.fromkeys(filter(None, (host.nvlink_domain for host in topology.hosts)))
    nvlink_values = {name: unique.claim(_label_value(name)) for name in nvlink}
    lines = ["apiVersion: v1", "items:"]
    for host, domains in zip(topology.hosts, topology.domain_of[RACK:].T.tolist(), strict=True):
        if len(host.name) > _MAX_NODE_NAME or not _NODE_NAME.fullmatch(host.name):
            raise InputError(
                f"the host name {quoted(host.name)} cannot be a Kubernetes node's, "
                "which has only small letters, digits, '-' and '.'"
            )
        labels = {f"{known.TOPOGRAPH_TIER}{n}": tiers[n][one] for n, one in enumerate(domains)}
        if host.nvlink_domain:
            labels[known.TOPOGRAPH_DOMAIN] = nvlink_values[host.nvlink_domain]
        lines += ["- apiVersion: v1", "  kind: Node", "  metadata:"]
        lines += [f"    name: {json.dumps(host.name)}", "    labels:"]
        lines += [f"      {key}: {json.dumps(value)}" for key, value in labels.items()]
    return "\n".join([*lines, "kind: List"]) + "\n"  # last, so that a cut file is refused


def _label_value(name: str) -> str:
    return _NOT_IN_A_VALUE.sub("-", name)[:_MAX_VALUE].strip("._-") or "x"
