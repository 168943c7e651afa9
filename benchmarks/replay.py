"""The whole `interlock replay` command: Microsoft's cluster04 trace on Selene's fabric.

The baseline is a command that only reads the same fabric, which is the cost of starting.
"""

import json
import subprocess
import time
from pathlib import Path

from support.server import INTERLOCK

DATA = Path(__file__).parents[2] / "shared" / "data"
FABRIC = DATA / "ibnetdiscover/selene-compute.txt.gz"
TRACE = DATA / "traces/microsoft-itp/cluster04.csv.gz"


def timed(*arguments):
    began = time.perf_counter()
    printed = subprocess.check_output([*INTERLOCK, *arguments, "--json"])
    return time.perf_counter() - began, json.loads(printed)


print(f"baseline, fabric show: {timed('fabric', 'show', FABRIC)[0]:.1f} s")
for flags in ([], ["--gpus-per-host", "1"]):
    seconds, result = timed("replay", "--fabric", FABRIC, "--trace", TRACE, *flags)
    figures = {key: result["interlock"][key] for key in ("completed", "waited", "spread")}
    print(f"{' '.join(['replay', *flags])}: {seconds:.1f} s {figures}")
