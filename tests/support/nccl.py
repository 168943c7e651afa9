"""A stand-in for nccl-tests: its output, and a program that prints it.

As a program: `nccl.py PLAN HOST HOST`. PLAN is a JSON file that gives a host's fault: a share of
the usual speed, `dead`, `wrong` or `hung`.
"""

import json
import os
import signal
import subprocess
import sys
import time

SIZES = [2**power for power in (25, 28, 31)]
HEADER = """\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
"""  # noqa: E501


def opening(hosts, test="all_reduce", gpu="NVIDIA H100 80GB HBM3", gpus=2):
    ranks = [(host.partition(".")[0], device) for host in hosts for device in range(gpus)]
    return (
        "# nccl-tests version 2.17.8 nccl-headers=22902 nccl-library=22902\n"
        f"# Collective test starting: {test}_perf\n"
        f"# nThread 1 nGpus 1 minBytes {SIZES[0]} maxBytes {SIZES[-1]} step: 8(factor) "
        "warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n"
    ) + "".join(
        f"#  Rank {rank:2} Group  0 Pid {4000 + rank:6} on {host:>10} device {device:2} "
        f"[0000:{device + 16:02x}:00] {gpu}\n"
        for rank, (host, device) in enumerate(ranks)
    )


def output(hosts, peak=100.0, wrong=0, test="all_reduce", **ranks):
    rates = [peak * share for share in (0.5, 0.9, 1)]
    rows = "".join(
        f"{size:12}  {size // 4:12}     float     sum      -1"
        + f"  {size / busbw / 1e3 * 1.5:7.0f}  {busbw / 1.5:6.2f}  {busbw:6.2f}  {wrong:6g}" * 2
        + "\n"
        for size, busbw in zip(SIZES, rates, strict=True)
    )
    return (
        f"{opening(hosts, test, **ranks)}{HEADER}{rows}"
        f"# Out of bounds values : {'6 FAILED' if wrong else '0 OK'}\n"
        f"# Avg bus bandwidth    : {sum(rates) / 3:g} \n#\n"
        f"# Collective test concluded: {test}_perf\n"
    )


def failure(hosts):
    """The survivor is the one that complains."""
    return (
        f"{opening(hosts)}{hosts[0]}: Test NCCL failure common.cu:1279 "
        "'remote process exited or there was a network error / '\n"
        f" .. {hosts[0]} pid 4000: Test failure common.cu:1100\n"
    )


def main(plan, *hosts):
    with open(plan) as file:
        faults = json.load(file)
    own = [faults.get(host, 1) for host in hosts]
    if "hung" in own:
        rank = subprocess.Popen(["sleep", "60"])
        with open(f"{plan}.pids", "a") as file:
            print(os.getpid(), rank.pid, file=file)
        try:
            time.sleep(60)
        finally:
            rank.wait()
    if "dead" in own:
        sys.exit(f"ssh: connect to host {hosts[own.index('dead')]} port 22: No route to host")
    speed = min(1 if fault == "wrong" else fault for fault in own)
    print(output(hosts, 100 * speed, wrong=12 * ("wrong" in own)), end="")
    sys.exit("wrong" in own)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # as a launcher does, it reaps its rank
    main(sys.argv[1], *",".join(sys.argv[2:]).split(","))
