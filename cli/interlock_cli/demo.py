"""interlock demo: a real server on a generated fabric, driven through the public client."""

import math
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from interlock import Client, Dimension, JobRequest, Unreachable
from interlock_cli.job import print_jobs
from interlock_cli.remote import connected
from interlock_topology.formats import native
from interlock_topology.generate import PRESETS, generate

_START_S = 60
_FABRIC = PRESETS["small"]
_GPUS = math.prod(_FABRIC.shape) * _FABRIC.gpus_per_host


@click.command()
def demo() -> None:
    """Serve a small fabric, submit a few jobs and show who waits for what. Nothing is kept."""
    with _server() as client:
        hosts, racks = _FABRIC.shape
        _say(f"A server is up: {racks} racks of {hosts} hosts, with {_GPUS} GPUs and thin uplinks.")
        client.set_tenant("research", priority=5)
        client.set_tenant("vision", priority=3)
        client.set_tenant("batch", priority=1, max_gpus=8)
        grid = [Dimension(name="tp", size=8), Dimension(name="dp", size=6)]
        for request in (
            JobRequest(id="llm", tenant="research", gpus=48, parallelism=grid),
            JobRequest(id="finetune", tenant="vision", gpus=32),
            JobRequest(id="eval", tenant="batch", gpus=4),
            JobRequest(id="moe", tenant="vision", gpus=40, profile="all_to_all", gbps=150),
            JobRequest(id="sweep", tenant="batch", gpus=8),
        ):
            client.submit(request)
        _show(client, "Five jobs arrive.")

        client.release("llm")
        _show(client, "llm ends, and gives its GPUs and its uplinks back.")

        client.set_link("gpu13:mlx5_3--leaf4-r3", gbps=100)
        client.submit(JobRequest(id="llm-2", tenant="research", gpus=24))
        _show(client, "A cable of gpu13 slows to a quarter, and the next job keeps clear of it.")


def _say(text: str) -> None:
    click.secho(text, bold=True)


def _show(client: Client, heading: str) -> None:
    jobs = [job for job in client.jobs() if job.state != "released"]
    free = _GPUS - sum(job.gpus for job in jobs if job.state == "admitted")
    _say(f"\n{heading} {free} GPUs are free.\n")
    print_jobs(jobs)
    for job in jobs:
        if job.reason:
            click.echo(
                "\n" + textwrap.fill(f"{job.id} {job.reason.message}.", 96, break_on_hyphens=False)
            )


@contextmanager
def _server() -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="interlock-demo-") as folder:
        fabric, log = Path(folder, "fabric.json"), Path(folder, "server.log")
        fabric.write_text(native.write_json(generate(_FABRIC)))
        command = [sys.executable, "-m", "interlock_cli", "serve", "--no-auth", "--http", address]
        command += ["--fabric", str(fabric), "--db", f"sqlite:///{folder}/interlock.db"]
        env = {name: text for name, text in os.environ.items() if not name.startswith("INTERLOCK_")}
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=env) as server:
            try:
                with connected(address, None) as client:
                    _wait_until_up(client, server, log)
                    yield client
            finally:
                server.terminate()


def _wait_until_up(client: Client, server: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + _START_S
    while server.poll() is None and time.monotonic() < deadline:
        try:
            client.tenants()
        except Unreachable:
            continue
        return
    raise click.ClickException(f"the server did not start:\n{log.read_text()}")
