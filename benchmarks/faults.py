"""A long fault campaign on three replicas and two gateways, and the checker's verdict on it.

The baseline for a failover is killing a lone server and starting it again at once.
It needs root, to mount the disk that it fills.
"""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from itertools import takewhile
from pathlib import Path

import click

from support.campaign import checker, report
from support.campaign.campaign import HISTORY, campaign
from support.campaign.clients import FABRIC
from support.campaign.faults import decks
from support.postgres import Postgres
from support.server import Server

RESTARTS = 5
PROGRESS_EVERY = 50


def lone_restarts(folder):
    with Postgres() as postgres:
        server = Server(folder, postgres.new_database(), FABRIC)
        try:
            server.start().tenant("a")
            for number in range(RESTARTS):
                began = time.monotonic()
                server.restart().submit(f"job{number}", 1)
                yield time.monotonic() - began
        finally:
            server.stop()


async def inject(folder, seed, faults):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with campaign(folder, seed) as run:
        plan = takewhile(lambda _: run.injected.total() < faults, decks(run.rng("plan")))
        await run.inject_under_load(with_progress(plan, run))


def with_progress(plan, run):
    for number, fault in enumerate(plan, 1):
        if number % PROGRESS_EVERY == 0:
            print(f"{run.injected.total():,} faults in {run.journal.now():.0f} s", file=sys.stderr)
        yield fault


@click.command(help=__doc__)
@click.option("--faults", default=1000, show_default=True, help="How many must take effect.")
@click.option("--seed", default=1, show_default=True)
@click.option("--keep", is_flag=True, help="Keep the history and the logs even if it passes.")
def main(faults, seed, keep):
    if os.geteuid() != 0:
        raise click.ClickException("only root can mount the disk that the campaign fills")
    folder = Path(tempfile.mkdtemp(prefix="interlock-faults-"))
    print(f"The history and the logs are in {folder}", file=sys.stderr)
    baseline = list(lone_restarts(folder))
    asyncio.run(inject(folder, seed, faults))
    history = checker.History.read(folder / HISTORY)
    found = checker.violations(history)
    older = "pushes from an older leader", report.older_pushes(history)
    print(
        f"Seed {seed}, {history.final['at']:,.0f} s",
        report.fault_table(history),
        report.operation_table(history),
        report.table(("Exercised", "Times"), [*report.exercised(history).items(), older]),
        report.time_table(report.failovers(history) | {"baseline: a lone restart": baseline}),
        checker.verdict(found),
        sep="\n\n",
    )
    if found:
        raise click.ClickException(f"the checker found violations; see {folder}")
    if not keep:
        shutil.rmtree(folder)


main()
