"""A fabric as each outside tool would print it, at any size."""

import json
from collections import defaultdict
from typing import NamedTuple

import yaml

from interlock_topology.formats import native, slurm, slurm_yaml
from interlock_topology.topology import RACK, Topology


class _Port(NamedTuple):
    is_switch: bool
    guid: int
    number: int
    description: str

    @property
    def lid(self):
        return self.guid % 49_151 + 1


def _ports(fabric):
    """By node: its ports and their peers. The first host's HCA, which scans, comes last."""
    nodes, hcas = defaultdict(list), {}

    def plug(node, nic):
        name = fabric.node_name(node)
        if node < len(fabric.hosts):
            return _Port(False, hcas.setdefault((node, nic), 2**24 + len(hcas)), 1, f"{name} {nic}")
        return _Port(True, node, len(nodes.get(node, ())) + 1, f"MF0;{name}:MQM9700/U1")

    links = fabric.links
    for a, at_a, b, at_b in zip(
        links.a.tolist(), links.a_port, links.b.tolist(), links.b_port, strict=True
    ):
        near, far = plug(a, at_a), plug(b, at_b)
        nodes[near.guid].append((near, far))
        nodes[far.guid].append((far, near))
    return list(reversed(nodes.values()))


def ibnetdiscover(fabric):
    def node_id(port):
        return f'"{"S" if port.is_switch else "H"}-{port.guid:016x}"'

    lines = []
    for ports in sorted(_ports(fabric), key=lambda ports: not ports[0][0].is_switch):
        own = ports[0][0]
        kind = "Switch" if own.is_switch else "Ca"
        lines += ["", f'{kind}\t{len(ports)} {node_id(own)}\t\t# "{own.description}"']
        lines += [
            f'[{near.number}]\t{node_id(far)}[{far.number}]\t\t# "{far.description}" '
            f"lid {far.lid} 4xNDR"
            for near, far in ports
        ]
    return "\n".join(lines) + "\n"


def ports_report(fabric):
    def end(port):
        return f"{'SW' if port.is_switch else 'CA'} {port.lid:5} {port.number:2} {port.guid:#018x}"

    return "".join(
        f"{end(near)} 4x NDR - {end(far)} ( '{near.description}' - '{far.description}' )\n"
        for ports in _ports(fabric)
        for near, far in reversed(ports)
    )


def iblinkinfo(fabric, *, line=False):
    lines = []
    for ports in _ports(fabric):
        own = ports[0][0]
        guid = f"{own.guid:#018x} "
        if not line:
            lines.append(f"{'Switch: ' + guid if own.is_switch else 'CA: '}{own.description}:")
        start = f'{guid}"{own.description:>30}" ' if line else " " * 6 + guid * (not own.is_switch)
        lines += [
            f"{start}{near.lid:6} {near.number:4}[  ] "
            "==( 4X        106.25 Gbps Active/  LinkUp)==>  "
            f'{f"{far.guid:#018x} " * line}{far.lid:6} {far.number:4}[  ] "{far.description}" ( )'
            for near, far in ports
        ]
    return "\n".join(lines) + "\n"


def _paths(fabric):
    """Each GPU host, with its domains' names from the lowest."""
    topology = Topology(fabric)
    for host, domains in zip(topology.hosts, topology.domain_of[RACK:].T.tolist(), strict=True):
        yield host, [topology.domain_name(level, one) for level, one in enumerate(domains, RACK)]


def node(name, labels, gpus=8):
    """As the API server has it, less its conditions and images."""
    capacity = {"cpu": "224", "memory": "2113Gi"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"labels": {"kubernetes.io/hostname": name} | labels, "name": name},
        "status": {"allocatable": dict(capacity), "capacity": capacity},
    }


def node_list(nodes):
    return {"apiVersion": "v1", "items": nodes, "kind": "List", "metadata": {"resourceVersion": ""}}


def _nodes(fabric):
    return [
        node(host.name, {f"fabric.topograph.run/tier-{n}": name for n, name in enumerate(path)})
        for host, path in _paths(fabric)
    ]


def show_labels(nodes):
    rows = (
        f"{one['metadata']['name']}   Ready    <none>   9d    v1.34.3   "
        + ",".join(f"{key}={value}" for key, value in sorted(one["metadata"]["labels"].items()))
        for one in nodes
    )
    return "\n".join(["NAME    STATUS   ROLES    AGE   VERSION   LABELS", *rows]) + "\n"


def graph(fabric):
    instances = [{"id": host.name, "network_layers": path} for host, path in _paths(fabric)]
    return json.dumps({"instances": instances}, indent=1)


def table(fabric):
    rows = [[host.name, *path] for host, path in _paths(fabric)]
    header = ["host", *(f"tier{tier}" for tier in range(1, len(rows[0])))]
    return "".join(",".join(row) + "\n" for row in [header, *rows])


def scontrol_node(name, gres="gpu:8", partitions="batch", load=0.0):
    return (
        f"NodeName={name} Arch=x86_64 CoresPerSocket=56 \n"
        f"   CPUAlloc=0 CPUEfctv=224 CPUTot=224 CPULoad={load:.2f}\n"
        f"   Gres={gres}\n"
        f"   NodeAddr={name} NodeHostName={name} Version=22.05.8\n"
        "   State=IDLE ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A\n"
        + f"   Partitions={partitions} \n" * bool(partitions)
        + "   BootTime=None SlurmdStartTime=None\n\n"
    )


SCANS = {
    "ibnetdiscover": ibnetdiscover,
    "ibnetdiscover -p": ports_report,
    "iblinkinfo": iblinkinfo,
    "iblinkinfo -l": lambda fabric: iblinkinfo(fabric, line=True),
}
FORMS = SCANS | {
    "json": native.write_json,
    "yaml": native.write_yaml,
    "csv": table,
    "topology.conf": lambda fabric: slurm.write_tree(Topology(fabric)),
    "topology.yaml": lambda fabric: slurm_yaml.write(Topology(fabric)),
    "kubectl -o json": lambda fabric: json.dumps(node_list(_nodes(fabric)), indent=4),
    "kubectl -o yaml": lambda fabric: yaml.dump(node_list(_nodes(fabric)), Dumper=yaml.CSafeDumper),
    "kubectl --show-labels": lambda fabric: show_labels(_nodes(fabric)),
    "topograph graph": graph,
}
