"""How often `slurm-tree` places a job as the installed slurmctld does, and which is tighter.

`slurm-tree` follows a release of 2026. To tell a change in Slurm from a mistake, the same code is
also run with the two rules in which 22.05 differs.
"""

import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np

from interlock_topology.formats import read_fabric
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import RACK, Topology
from support import slurm
from support.against_slurm import ask_both

SELENE = Path(__file__).parents[2] / "shared/data/ibnetdiscover/selene-compute.txt.gz"


def spread(topology, hosts):
    """Its leaves and its zones."""
    return [len(set(topology.domain_of[level, hosts])) for level in (RACK, RACK + 1)]


def report(topology, answers):
    explained = sum(one.real == one.with_rules_of_2022 for one in answers)
    print(f"  with the rules of 22.05, the same nodes in {explained:,}; as it is:")
    print(
        "  slurmctld used  requests  same nodes  same counts   "
        "leaves: real  ours  fewer  more   zones: real  ours  fewer  more"
    )
    same = np.array([one.real == one.baseline for one in answers])
    real = np.array([spread(topology, one.real) for one in answers])
    ours = np.array([spread(topology, one.baseline) for one in answers])
    leaves = real[:, 0]
    for name, rows in (("one leaf", leaves == 1), ("several", leaves > 1), ("all", leaves > 0)):
        if not rows.any():
            continue
        counts = (real == ours)[rows].all(axis=1).mean()
        line = f"  {name:14}  {rows.sum():8}  {same[rows].mean():10.1%}  {counts:11.1%}"
        for theirs, own, width in zip(real[rows].T, ours[rows].T, (15, 14), strict=True):
            line += f"{theirs.mean():{width}.2f} {own.mean():5.2f}"
            line += f" {(own < theirs).sum():6} {(own > theirs).sum():5}"
        print(line)


@click.command(help=__doc__)
@click.option("--requests", default=500, type=click.IntRange(1), help="On each fabric.")
@click.option("--seed", default=0)
def main(requests, seed):
    if reason := slurm.why_not():
        raise click.ClickException(reason)
    print(subprocess.check_output(["slurmctld", "-V"], text=True).strip())
    fabrics = {"8 zones of 8 racks of 16": generate(Clos((16, 8, 8)))}
    if SELENE.exists():
        fabrics["Selene"] = read_fabric(SELENE).fabric
    else:
        print(f"Selene is left out: there is no {SELENE}")
    for name, fabric in fabrics.items():
        topology = Topology(fabric)
        print(f"{name}, {len(topology.hosts):,} hosts, {requests:,} requests")
        with tempfile.TemporaryDirectory() as folder:
            report(topology, list(ask_both(Path(folder), topology, requests, seed)))


main()
