"""The whole `interlock replay` command: Microsoft's cluster04 trace on Selene's fabric.

The baseline is a command that only reads the same fabric, which is the cost of starting.
"""

import json
import statistics
import subprocess
import time
from pathlib import Path

from support.server import INTERLOCK

DATA = Path(__file__).parents[2] / "shared" / "data"
FABRIC = DATA / "ibnetdiscover/selene-compute.txt.gz"
TRACE = DATA / "traces/microsoft-itp/cluster04.csv.gz"


def median_seconds(*arguments):
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        printed = subprocess.check_output([*INTERLOCK, *arguments, "--json"])
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), json.loads(printed)


print(f"baseline, fabric show: {median_seconds('fabric', 'show', FABRIC)[0]:.1f} s")
for flags in ([], ["--gpus-per-host", "1"]):
    seconds, result = median_seconds("replay", "--fabric", FABRIC, "--trace", TRACE, *flags)
    figures = {key: result["interlock"][key] for key in ("completed", "waited", "spread")}
    print(f"{' '.join(['replay', *flags])}: {seconds:.1f} s {figures}")
