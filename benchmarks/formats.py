"""The time that each reader takes at three sizes, from text to a checked fabric.

Cost is linear if the time for a link stays level. The baseline is Interlock's own JSON. A format
that names no cables has one link for each host and switch.
"""

import time

from interlock_topology.formats import Assumptions, parse_fabric
from interlock_topology.formats.slurm_nodes import parse_nodes
from interlock_topology.generate import PRESETS, Clos, generate
from support.listings import FORMS, scontrol_node

SIZES = [Clos((32, 16, 2), (1, 7)), Clos((32, 16, 8), (1, 7)), PRESETS["campus-131k"]]


def timed(text, nodes=None):
    began = time.process_time()
    reading = parse_fabric(text, Assumptions(nodes=nodes and parse_nodes(nodes)))
    seconds, links = time.process_time() - began, len(reading.fabric.links)
    return f"{seconds:6.2f} s {seconds / links * 1e6:4.0f} us/link"


fabrics = [generate(size) for size in SIZES]
print(f"{'GPUs':22}", *(f"{8 * len(fabric.hosts):21,}" for fabric in fabrics))
for name, write in FORMS.items():
    print(f"{name:22}", *(timed(write(fabric)) for fabric in fabrics), flush=True)
listings = ["".join(scontrol_node(host.name) for host in fabric.hosts) for fabric in fabrics]
print(f"{'topology.conf --nodes':22}", *map(timed, map(FORMS["topology.conf"], fabrics), listings))
