"""A real leader's event loop, with very many different jobs waiting on a large, full fabric.

It gives the longest time for which the loop could run nothing else, and how long a submission and
a release take, commit to SQLite included. The baseline is the same with nobody waiting.
"""

import asyncio
import gc
import random
import tempfile
import time

import click
import numpy as np

from interlock_admission.demand import Demand
from interlock_admission.queue import QueueRules
from interlock_admission.tenants import Tenant
from interlock_control.commands import Release, SetTenant, Submit
from interlock_control.records import Changes, Job, JobState, Request, StoredFabric
from interlock_server.leader import Leader
from interlock_server.store import Store
from interlock_topology.generate import PRESETS, generate
from interlock_topology.topology import Topology

FULL = 0.85


def nobody(number, free, names):
    return None


def for_gpus(number, free, names):
    return Demand(8 * (free + 1 + number % 200), gbps=100 - number / 1000)


def for_their_candidates(number, free, names):
    """No two are of one shape, so each needs an answer of its own."""
    return Demand(16, candidates=frozenset((names[number % 500], names[500 + number // 500])))


def for_bandwidth(number, free, names):
    """There are hosts enough, so each needs a search, which fails."""
    return Demand(8 * (600 + number % 50), profile="all_to_all", gbps=399 - number / 1000)


def to_preempt(number, free, names):
    """The running jobs are preemptible, and never leave."""
    return Demand(8 * (free + 1 + number % 200), gbps=1 + number / 10_000)


async def longest_gap(gaps):
    """In this thread's CPU time, so that other programs do not count."""
    while True:
        began = time.thread_time()
        await asyncio.sleep(0)
        gaps.append(time.thread_time() - began)


async def timed(leader, command):
    began = time.perf_counter()
    await leader.execute(command)
    return time.perf_counter() - began


async def fill(leader, hosts, preemptible):
    rng, used = random.Random(0), 0
    await leader.execute(SetTenant(Tenant("t", 1)))
    while used < FULL * hosts:
        size = 2 ** rng.randint(1, 8)
        demand, duration_s = Demand(8 * size, gbps=1), rng.uniform(3600, 36000)
        terms = {"duration_s": duration_s, "preemptible": preemptible}
        await leader.execute(Submit(Request(f"fill{used}", "t", demand, 0, **terms)))
        used += size
    return hosts - used


async def measure(fabric, waiting, count, samples, folder):
    store = Store(f"sqlite:///{folder}/{waiting.__name__}.db")
    await store.migrate()
    await store.take_over()
    await store.commit(Changes(fabric=fabric))
    leader = Leader(store, QueueRules())
    await leader.start(fabric, None)
    running = asyncio.create_task(leader.run())
    free = await fill(leader, len(fabric.topology.hosts), waiting is to_preempt)
    running.cancel()

    # Stored as if they had come an hour ago, so that the first has hosts kept for it.
    names = [host for job in leader.view.live.values() for host in job.hosts]
    since, jobs = leader.now() - 3600, {}
    for number in range(count):
        if demand := waiting(number, free, names):
            request = Request(f"waits{number}", "t", demand, duration_s=3600)
            jobs[request.id] = Job(request, 10**6 + number, JobState.QUEUED, since)
    await store.commit(Changes(jobs=jobs))
    await leader.start(fabric, None)

    gc.freeze()  # as a server does once it has loaded
    gaps, submissions, releases = [], [], []
    tasks = [asyncio.create_task(leader.run()), asyncio.create_task(longest_gap(gaps))]
    for number in range(samples):
        request = Request(f"job{number}", "t", Demand(8), duration_s=60)
        submissions.append(await timed(leader, Submit(request)))
        releases.append(await timed(leader, Release(request.id)))
    for task in tasks:
        task.cancel()
    left = sum(job.state is JobState.QUEUED for job in leader.view.live.values())
    await store.close()
    figures = (
        max(gaps),
        *np.percentile(submissions, [50, 100]),
        *np.percentile(releases, [50, 100]),
    )
    print(
        f"{waiting.__name__.replace('_', ' '):22}{left:8}", *(f"{s * 1000:9.1f}" for s in figures)
    )


@click.command(help=__doc__)
@click.option("--preset", default="campus-131k", type=click.Choice(list(PRESETS)))
@click.option("--jobs", default=10_000)
@click.option("--samples", default=20)
def main(preset, jobs, samples):
    fabric = StoredFabric(Topology(generate(PRESETS[preset])), b"not read")
    print(f"{'ms':30}   longest  submission           release")
    print(f"{'waiting':22}    jobs       gap       p50      most       p50      most")
    with tempfile.TemporaryDirectory() as folder:
        for waiting in (nobody, for_gpus, for_their_candidates, for_bandwidth, to_preempt):
            asyncio.run(measure(fabric, waiting, jobs, samples, folder))


main()
