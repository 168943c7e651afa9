"""What spares save and cost: InfiniteHBD's 584 real faults on Selene, under generated jobs.

The baseline, in each run, is the same jobs and faults with no spare.
"""

import json
import subprocess
from pathlib import Path

import click

from support.server import INTERLOCK

DATA = Path(__file__).parents[2] / "shared" / "data"
FILES = (
    *("--fabric", DATA / "ibnetdiscover/selene-compute.txt.gz"),
    *("--faults", DATA / "traces/infinitehbd/fault_trace.json"),
    *("--routing", "none"),
)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seeds", type=click.IntRange(1), default=4)
@click.option("--load", default=0.8)
@click.option("--spares", default=1, help="In each zone.")
def main(seeds, load, spares):
    for seed in range(seeds):
        flags = map(str, ("--seed", seed, "--load", load, "--spares", spares, "--json"))
        result = json.loads(subprocess.check_output([*INTERLOCK, "replay", *FILES, *flags]))
        figures = {key: result["interlock"][key] for key in ("jobs", "completed", "mean_wait_s")}
        figures |= result["interlock"]["faults"]
        print(
            f"seed {seed}:",
            ", ".join(f"{key} {value:,.0f}" for key, value in figures.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
