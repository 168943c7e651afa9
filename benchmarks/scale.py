"""16,384 emulated agents on gateways, with jobs and faults. Then a gateway dies, and the leader.

Postgres, Redis, two replicas, the gateways and the emulators are real processes on this machine.
The emulators share its cores, and their delays are in every time that ends at an agent.
The baseline is a bare gRPC server, which holds the same agents' streams and parses nothing.
"""

import math
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from interlock_agent.dialling import Dialler
from interlock_cli.emulate import phases
from interlock_emulator.fleet import gpu_hosts
from interlock_emulator.lean import LeanDialler
from interlock_topology.formats import native
from interlock_topology.generate import PRESETS, Clos, generate
from support.campus.activity import PROBE_HOSTS, Background, Probes
from support.campus.bare import BareServer
from support.campus.deployment import Deployment
from support.campus.parts import Parts
from support.usage import cpu_s

CAMPUS = PRESETS["campus-131k"]
BASELINE_HOSTS = 2048
ROUND_S = 9.4
"""Between an agent's full reports. A cost is measured over whole rounds."""
GIVE_UP_S = 600
HUGE_PAGES = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""An idle stream's memory is cold each time that it is used."""


def campus(hosts):
    """With fewer zones in each of its four buildings."""
    racks, zone, _, buildings = CAMPUS.shape
    shape = racks, zone, hosts // (racks * zone * buildings), buildings
    return generate(Clos(shape, CAMPUS.oversubscription))


def share_gently(pids, niceness):
    """They would have machines of their own, and take no core from the leader or each other."""
    for pid in pids:
        for thread in os.listdir(f"/proc/{pid}/task"):
            os.sched_setscheduler(int(thread), os.SCHED_BATCH, os.sched_param(0))
            os.setpriority(os.PRIO_PROCESS, int(thread), max(niceness, os.nice(0)))


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


class Reading(NamedTuple):
    """Running totals, and memory, by the kind of process."""

    at: float
    cpu_s: dict
    megabytes: dict
    idle_s: float

    @classmethod
    def of(cls, kinds):
        cpu, memory = (
            {kind: sum(map(read, pids)) for kind, pids in kinds.items()}
            for read in (cpu_s, resident_mb)
        )
        idle = int(Path("/proc/stat").read_text().split()[4]) / os.sysconf("SC_CLK_TCK")
        return cls(time.monotonic(), cpu, memory, idle)


def seconds_until_none(agents_missing, since):
    while missing := agents_missing():
        if time.monotonic() > since + GIVE_UP_S:
            raise click.ClickException(f"{missing:,} agents are still missing after {GIVE_UP_S} s")
        time.sleep(0.25)
    return time.monotonic() - since


def print_costs(title, agents, empty, first, last):
    seconds = last.at - first.at
    print(f"\n{title:<24}{'of a core':>10}{'µs/s an agent':>15}{'RSS, MB':>9}{'kB an agent':>13}")
    for kind, megabytes in last.megabytes.items():
        share = (last.cpu_s[kind] - first.cpu_s[kind]) / seconds
        each_kb = (megabytes - empty.megabytes[kind]) * 1000 / agents
        print(
            f"  {kind:<22}{share:>10.1%}{share * 1e6 / agents:>15.1f}"
            f"{megabytes:>9,.0f}{each_kb:>13.1f}"
        )
    print(f"  {'(idle)':<22}{(last.idle_s - first.idle_s) / seconds:>10.1%}")


def print_memory(readings):
    """The slope is of the second half, by when the allocators have settled."""
    shown = [readings[round(at)] for at in np.linspace(0, len(readings) - 1, 6)]
    later = readings[len(readings) // 2 :]
    heads = "".join(f"{reading.at - readings[0].at:>7.0f} s" for reading in shown)
    print(f"\n{'RSS in MB, at':<14}{heads}{'MB a minute':>14}")
    for kind in readings[0].megabytes:
        slope, _ = np.polyfit(
            *zip(*((r.at / 60, r.megabytes[kind]) for r in later), strict=True), 1
        )
        sizes = "".join(f"{reading.megabytes[kind]:>9,.0f}" for reading in shown)
        print(f"  {kind:<12}{sizes}{slope:>+14.2f}")


def print_ticks(before, after, seconds):
    print()
    for name in ("duration", "lateness"):
        family = f"interlock_tick_{name}_seconds"
        rise = {key: value - before.get(key, 0) for key, value in after.items()}
        ticks = rise[f"{family}_count",]
        within = {float(k[1]): n / ticks for k, n in rise.items() if k[0] == f"{family}_bucket"}
        p50, p99 = (min(s for s in within if within[s] >= q) * 1000 for q in (0.5, 0.99))
        print(
            f"Tick {name}: mean {rise[f'{family}_sum',] / ticks * 1000:.1f} ms, p50 under "
            f"{p50:g} ms, p99 under {p99:g} ms; {1 - within[0.1]:.2%} over 100 ms"
        )
    print(f"{ticks:,.0f} ticks in {seconds:.0f} s")


def print_delays(name, trials):
    if not trials:
        return
    each, last = (
        np.percentile(delays, [50, 99], method="higher") for delays in (trials, np.max(trials, 1))
    )
    print(
        f"{name}, {len(trials)} times: each of {len(trials[0])} agents at {each[0]:.0f} ms p50 and "
        f"{each[1]:.0f} ms p99; the last at {last[0]:.0f} and {last[1]:.0f} ms; "
        f"{sum(math.inf in trial for trial in trials)} trials missed an agent"
    )


class Run:
    def __init__(self, stack, folder, fabric, gateways, emulators, tls, cycle, dial):
        hosts = gpu_hosts(fabric)
        self.agents = len(hosts)
        self.site = site = Deployment(stack, folder, native.write_json(fabric), gateways, tls)
        if tls:
            print(f"{self.agents:,} hosts enrolled in {site.enrol(hosts, folder):.0f} s")
        dialler = dial(",".join(site.gateways), folder, not tls)
        self.parts = Parts(emulators, folder / "emulators.log", hosts, cycle, dialler)
        stack.callback(self.parts.stop)
        names, links = list(hosts), fabric.links.ids
        self.background = Background(site, self.parts, names[PROBE_HOSTS:], links)
        self.probes = Probes(site, self.parts, names[:PROBE_HOSTS], links)
        self.kinds = {
            "Gateways": [gateway.process.pid for gateway in site.gateways.values()],
            "Leader": [site.leader.process.pid],
            "Standby": [site.standby.process.pid],
            "Redis": [site.redis.process.pid],
            "Emulators": [process.pid for process in self.parts.processes],
        }
        self.empty = Reading.of(self.kinds)

    def connect(self):
        began = time.monotonic()
        self.parts.ask("connect")
        took = seconds_until_none(self._unconnected, began)
        print(f"{self.agents:,} agents connected in {took:.1f} s: {self._spread()}")

    def rest(self):
        time.sleep(ROUND_S)
        first, carried = Reading.of(self.kinds), self.site.redis_bytes()
        time.sleep(2 * ROUND_S)
        self._print_costs("Without jobs", first, carried)

    def fill(self):
        began = time.monotonic()
        self.background.fill()
        self.probes.fill()
        print(f"\nJobs submitted in {time.monotonic() - began:.0f} s")
        seconds_until_none(self._unconnected, began)
        time.sleep(2 * ROUND_S)

    def work(self, minutes):
        readings, carried = [Reading.of(self.kinds)], self.site.redis_bytes()
        metrics, totals = self.site.metrics(), self.parts.count("totals")
        while len(readings) < 4 or time.monotonic() < readings[0].at + 60 * minutes:
            self.probes.try_one()
            readings.append(Reading.of(self.kinds))
        seconds, after, now = (
            readings[-1].at - readings[0].at,
            self.site.metrics(),
            self.parts.count("totals"),
        )
        done = ", ".join(f"{count:,} {what}" for what, count in self.background.done.items())
        print(
            f"In {seconds:.0f} s: {done}; {(now['pushes'] - totals['pushes']) / seconds:,.0f} "
            f"pushes a second; {now['losses'] - totals['losses']:,} streams lost\n"
            f"At the end: {after['interlock_jobs', 'admitted']:,.0f} jobs admitted, "
            f"{after['interlock_jobs', 'queued']:,.0f} queued, "
            f"{after['interlock_jobs_idle',]:,.0f} idle; "
            f"{now['limited']:,} hosts held under their line rate"
        )
        self._print_costs("With jobs and faults", readings[0], carried)
        print_memory(readings)
        print_ticks(metrics, after, seconds)
        for name, trials in self.probes.delays_ms.items():
            print_delays(name, trials)

    def kill_gateway(self):
        [(address, orphans)] = self.parts.count("addresses").most_common(1)
        losses, began = self.parts.count("totals")["losses"], time.monotonic()
        self.site.gateways[address].stop(signal.SIGKILL)
        took = seconds_until_none(lambda: self._unconnected(but_not_at=address), began)
        others = self.parts.count("totals")["losses"] - losses - orphans
        print(
            f"\nA gateway is killed: its {orphans:,} agents are back in {took:.1f} s (target 30): "
            f"{self._spread()}; {others:,} other streams lost"
        )

    def kill_leader(self):
        site, epoch = self.site, self.site.call("GET", "/v1/cluster")["epoch"]
        losses, began = self.parts.count("totals")["losses"], time.monotonic()
        site.entrance = site.standby
        site.leader.stop(signal.SIGKILL)
        site.call("POST", "/v1/jobs", id="after", tenant="t0", gpus=8)
        decided = time.monotonic() - began

        def behind():
            epochs = self.parts.count("epochs")
            return self.agents - sum(count for its, count in epochs.items() if its > epoch)

        followed = seconds_until_none(behind, began)
        print(
            f"The leader is killed: the next decision in {decided:.1f} s (target 5); all agents "
            f"follow the new epoch in {followed:.1f} s; "
            f"{self.parts.count('totals')['losses'] - losses:,} streams lost"
        )

    def _unconnected(self, but_not_at=None):
        streams = self.parts.count("addresses")
        return self.agents - streams.total() + streams[but_not_at]

    def _spread(self):
        return " + ".join(f"{count:,}" for count in self.parts.count("addresses").values())

    def _print_costs(self, title, first, carried):
        last = Reading.of(self.kinds)
        print_costs(title, self.agents, self.empty, first, last)
        each = (self.site.redis_bytes() - carried) / (last.at - first.at) / self.agents
        print(f"  Redis carries {each:.2f} bytes a second for each agent")


def baseline(stack, folder, fabric, tls, dial):
    hosts = dict(list(gpu_hosts(fabric).items())[:BASELINE_HOSTS])
    server = BareServer(hosts, folder if tls else None)
    stack.callback(server.stop)
    parts = Parts(1, folder / "baseline.log", hosts, None, dial(server.address, folder, not tls))
    stack.callback(parts.stop)
    kinds = {"Bare gRPC server": [server.process.pid]}
    empty = Reading.of(kinds)
    parts.ask("connect")
    seconds_until_none(lambda: len(hosts) - parts.count("addresses").total(), empty.at)
    time.sleep(ROUND_S)
    first, read = Reading.of(kinds), server.bytes_read.value
    time.sleep(2 * ROUND_S)
    last = Reading.of(kinds)
    print_costs(f"Baseline, {len(hosts):,} agents", len(hosts), empty, first, last)
    each = (server.bytes_read.value - read) / (last.at - first.at) / len(hosts)
    print(f"  Unfolded, Redis would carry {each:.2f} bytes a second for each agent without a job")


def measure(run, minutes, churn):
    run.connect()
    run.rest()
    run.fill()
    with ThreadPoolExecutor(1) as pool:
        stopped = threading.Event()
        churning = pool.submit(run.background.churn, stopped, churn)
        try:
            run.work(minutes)
            run.kill_gateway()
            time.sleep(ROUND_S)
            run.kill_leader()
        finally:
            stopped.set()
        churning.result()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--minutes", type=click.FloatRange(0), default=10, help="With jobs and faults.")
@click.option("--hosts", type=click.Choice([2048, 4096, 8192, 16384]), default=16384)
@click.option("--gateways", type=click.IntRange(2), default=6)
@click.option("--emulators", type=click.IntRange(1), default=2, help="Processes.")
@click.option("--nice", type=click.IntRange(0, 19), default=10, help="Of emulators and gateways.")
@click.option("--tls/--no-tls", default=True, help="Tokens, and mutual TLS with enrolled hosts.")
@click.option("--lean/--no-lean", default=True, help="As `interlock emulate --lean`.")
@click.option("--phases", "cycle", type=phases, default="290,10", help="Each job's, in seconds.")
@click.option("--churn", type=click.FloatRange(0.01), default=0.5, help="Jobs replaced a second.")
@click.option("--logs", type=click.Path(file_okay=False, path_type=Path), help="To keep them in.")
def main(minutes, hosts, gateways, emulators, nice, tls, lean, cycle, churn, logs):
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or Postgres would be left running
    os.environ.update(HUGE_PAGES)
    fabric, dial = campus(hosts), LeanDialler if lean else Dialler
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            with ExitStack() as stack:
                run = Run(stack, folder, fabric, gateways, emulators, tls, cycle, dial)
                share_gently(run.kinds["Gateways"] + run.kinds["Emulators"], nice)
                measure(run, minutes, churn)
            with ExitStack() as stack:
                baseline(stack, folder, fabric, tls, dial)
        finally:
            if logs:
                logs.mkdir(parents=True, exist_ok=True)
                for log in folder.glob("*.log"):
                    shutil.copy(log, logs)


if __name__ == "__main__":
    main()
