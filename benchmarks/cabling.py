"""Comparing a fabric with a scan that lacks a hundredth of its links, at three sizes.

The baseline is reading the same scan. Both should cost the same for each link at every size.
"""

import json
import random
import time

from interlock_topology.cabling.compare import compare
from interlock_topology.cabling.rails import weak_rails, wrong_rails
from interlock_topology.formats import native, parse_fabric
from interlock_topology.generate import PRESETS, generate
from interlock_topology.topology import Topology


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def measure(preset):
    fabric = generate(PRESETS[preset])
    topology, links = Topology(fabric), len(fabric.links)
    document = json.loads(native.write_json(fabric))
    document["links"] = random.Random(0).sample(document["links"], links - links // 100)
    text = json.dumps(document)
    scan, read_s = timed(lambda: parse_fabric(text))
    comparison, compare_s = timed(lambda: compare(topology, scan))
    assert len(comparison.findings) == links // 100
    _, rails_s = timed(lambda: [*wrong_rails(topology), *weak_rails(topology, fabric.links.gbps)])
    print(
        f"{preset}, {links:,} links: compared in {compare_s:.2f} s, {compare_s / links * 1e6:.1f} "
        f"µs a link (baseline {read_s / links * 1e6:.1f}); rails in {rails_s * 1000:.0f} ms"
    )


for name in ("pod-1k", "clos-24k", "campus-131k"):
    measure(name)
