"""One admission over REST, committed to Postgres, beside the real slurmctld's allocation call.

Both hold the same hosts and the same jobs, each placed in its own way, and take turns. Both figures
are whole calls and not algorithms. Slurm's is counted inside the controller, by sdiag.
Interlock's is counted by the client, from its request to the answer.
"""

import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import click
import numpy as np

from interlock_topology.formats import native
from interlock_topology.formats.slurm import write_tree
from interlock_topology.generate import PRESETS, generate
from interlock_topology.topology import Topology
from support.postgres import Postgres
from support.server import Server
from support.slurm import fake_cluster, why_not

FULL = 0.8
SIZES = 8, 64, 512


def request(job_id, hosts):
    stages = 2 if hosts < 64 else 8
    sizes = {"tp": 8, "dp": hosts // stages, "pp": stages}
    grid = [{"name": name, "size": size} for name, size in sizes.items()]
    return {"id": job_id, "tenant": "a", "gpus": 8 * hosts, "parallelism": grid, "queue": False}


class Both:
    def __init__(self, slurm, server):
        self._slurm, self._server = slurm, server
        self.running = {}  # by Slurm's id, which Interlock gets too: the job's hosts

    def fill(self, hosts, rng):
        """With jobs of 2 to 256 hosts, until one does not fit. Some then end, at random."""
        while (count := 2 ** rng.randint(1, 8)) <= hosts - self.busy and self.start(count):
            pass
        ending = []
        while self.busy - sum(map(self.running.get, ending)) > FULL * hosts:
            ending.append(rng.choice([job for job in self.running if job not in ending]))
        self.end(*ending)

    @property
    def busy(self):
        return sum(self.running.values())

    def start(self, hosts):
        """The job and each one's milliseconds. None if Interlock has no bandwidth for it."""
        before = self._slurm.allocating_ms()
        job = self._slurm.allocate(hosts)
        slurm_ms = self._slurm.allocating_ms() - before
        connection = HTTPConnection("127.0.0.1", self._server.port)
        connection.connect()
        body = json.dumps(request(job, hosts))
        began = time.perf_counter()
        connection.request("POST", "/v1/jobs", body)
        answer = connection.getresponse().read()
        interlock_ms = (time.perf_counter() - began) * 1000
        connection.close()
        state = json.loads(answer).get("state")
        if state == "deferred":
            return self._slurm.cancel(job)
        assert state == "admitted", answer
        self.running[job] = hosts
        return job, slurm_ms, interlock_ms

    def end(self, *jobs):
        if jobs:
            self._slurm.cancel(*jobs)
        for job in jobs:
            self._server.release(job)
            del self.running[job]


def measure(both, samples, rng):
    times = {hosts: [] for hosts in SIZES}
    for _ in range(samples):
        for hosts in SIZES:
            if started := both.start(hosts):
                times[hosts].append(started[1:])
                both.end(started[0])
        # So that no two samples see the same fabric, one job makes way for its like.
        job, hosts = rng.choice(list(both.running.items()))
        both.end(job)
        both.start(hosts)

    print("hosts  admitted  slurmctld ms (least-most)  Interlock ms (least-most)  ratio of medians")
    for hosts, pairs in times.items():
        line = f"{hosts:5}  {len(pairs):2} of {samples:2}"
        if pairs:
            for own in np.transpose(pairs):
                line += f"{np.median(own):14.1f} {f'({own.min():.1f}-{own.max():.1f})':12}"
            slurm_ms, interlock_ms = np.median(pairs, axis=0)
            line += f"{interlock_ms / slurm_ms:18.2f}"
        print(line)


@click.command(help=__doc__)
@click.option("--preset", default="campus-131k", type=click.Choice(["campus-131k", "clos-24k"]))
@click.option("--samples", default=21, type=click.IntRange(1))
@click.option("--seed", default=0)
def main(preset, samples, seed):
    if reason := why_not():
        raise click.ClickException(reason)
    rng, fabric = random.Random(seed), generate(PRESETS[preset])
    topology = Topology(fabric)
    names = [host.name for host in topology.hosts]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres())
        server = Server(folder, postgres.new_database(), native.write_json(fabric))
        stack.callback(server.stop)
        server.start().tenant("a")
        both = Both(stack.enter_context(fake_cluster(folder, names, write_tree(topology))), server)
        both.fill(len(names), rng)
        version = subprocess.check_output(["slurmctld", "-V"], text=True).strip()
        print(
            f"{version}; {len(names):,} hosts, {both.busy / len(names):.1%} full with "
            f"{len(both.running)} jobs; load average {os.getloadavg()[0]:.1f}"
        )
        measure(both, samples, rng)


main()
