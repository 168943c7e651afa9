"""Every reader on damaged files: it refuses with its one error, or gives a usable fabric."""

import json
import random
import re
from contextlib import suppress

import pytest
import yaml

from interlock_topology.errors import InputError
from interlock_topology.formats import native
from interlock_topology.formats.slurm_nodes import parse_nodes
from interlock_topology.generate import Clos, generate
from interlock_topology.summary import summarise
from interlock_topology.topology import Topology
from support.fabrics import read
from support.listings import FORMS, scontrol_node

ROUNDS = 120
FABRIC = generate(Clos((2, 2), gpus_per_host=2, nics_per_host=1))
SAMPLES = {name: write(FABRIC) for name, write in FORMS.items()}
SAMPLES["iblinkinfo of switches"] = re.sub(r"CA:.*\n.*\n", "", SAMPLES["iblinkinfo"])
SAMPLES["blocks"] = "BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n3,n4\nBlockSizes=2,4\n"
SAMPLES["aws"] = SAMPLES["kubectl -o json"].replace(
    "fabric.topograph.run/tier", "topology.k8s.aws/network-node-layer"
)
SAMPLES["knavigator"] = """\
tasks:
- type: Configure
  params:
    nodes:
    - {type: dgx, count: 2, labels: {network.topology.nvidia.com/block: a}}
    - {type: dgx, count: 1, labels: {network.topology.nvidia.com/block: b, node-id: n}}
"""
NODES = "".join(scontrol_node(host.name, "gpu:h100:2(S:0)", "a,b") for host in FABRIC.hosts)
ODD_TEXT = ("", "0", "-1", "1e999", "9" * 5000, "\0", "\x1b", "²", "٣", "\\ud800", "[", '"', "\n")
ODD_VALUES = (None, True, -1, 1e300, "", "\ud800", [], {}, [[]], [{}], {"": None})


def damaged(source, rng):
    how = rng.random()
    if how < 0.15:
        return source[: rng.randrange(len(source))]
    pieces = source.splitlines(keepends=True) if how < 0.4 else re.findall(r"\w+|\s+|\W", source)
    for _ in range(rng.randint(1, 3)):
        pieces[rng.randrange(len(pieces))] = rng.choice(rng.choice([pieces, ODD_TEXT]))
    return "".join(pieces)


def reshaped(source, rng):
    """Still a valid document, with one value of another shape."""
    document = parent = yaml.load(source, yaml.CSafeLoader)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or rng.random() < 0.2:
            parent[key] = rng.choice(ODD_VALUES)
            return json.dumps(document)
        parent = parent[key]


def is_usable(attempt):
    try:
        reading = attempt()
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017 (either outcome is right)
        return False
    json.dumps(summarise(reading, Topology(reading.fabric)), ensure_ascii=False).encode()
    stored = native.write_json(reading.fabric)
    assert native.write_json(read(stored).fabric) == stored
    return True


@pytest.mark.parametrize("form", SAMPLES)
def test_a_damaged_file(form):
    rng, source = random.Random(form), SAMPLES[form]
    changes = [damaged]
    with suppress(yaml.YAMLError):
        changes += [reshaped] * isinstance(yaml.load(source, yaml.CSafeLoader), dict | list)
    assert is_usable(lambda: read(source))
    usable = [is_usable(lambda: read(rng.choice(changes)(source, rng))) for _ in range(ROUNDS)]
    assert 0 < sum(usable) < ROUNDS


def test_a_damaged_listing_of_nodes():
    rng = random.Random(0)

    def attempt():
        return read(rng.choice(list(SAMPLES.values())), nodes=parse_nodes(damaged(NODES, rng)))

    assert 0 < sum(is_usable(attempt) for _ in range(ROUNDS)) < ROUNDS
