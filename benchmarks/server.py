"""A real server over REST, on each database: start-up, one admission, and many at once.

The baseline is what no admission can go below: one HTTP round trip and one committed row.
"""

import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import click
import numpy as np

from interlock_server.store.engine import create_engine
from interlock_topology.formats import native
from interlock_topology.generate import PRESETS, generate
from support.postgres import Postgres
from support.server import Server

CLIENTS = 32
GRID = [{"name": "tp", "size": 8}, {"name": "dp", "size": 4}, {"name": "pp", "size": 2}]


def call(connection, method, path, body=None):
    connection.request(method, path, body and json.dumps(body))
    return json.loads(connection.getresponse().read())


def admit(connection, job_id, **fields):
    job = call(connection, "POST", "/v1/jobs", {"id": job_id, "tenant": "a", **fields})
    assert job["state"] == "admitted", job


def milliseconds(work, samples=300):
    times = []
    for number in range(samples):
        began = time.perf_counter()
        work(number)
        times.append((time.perf_counter() - began) * 1000)
    return np.percentile(times, [50, 99])


def commit(engine, statement="INSERT INTO baseline VALUES (1)"):
    with engine.begin() as db:
        db.exec_driver_sql(statement)


def measure(name, server):
    began = time.perf_counter()
    server.start().tenant("a")
    started = time.perf_counter() - began
    connection, engine = HTTPConnection("127.0.0.1", server.port), create_engine(server.db)
    commit(engine, "CREATE TABLE baseline (n integer)")
    floor = milliseconds(lambda n: (call(connection, "GET", "/healthz"), commit(engine)))
    engine.dispose()
    one = milliseconds(lambda n: admit(connection, f"one{n}", gpus=64, parallelism=GRID))

    def client(number):
        own = HTTPConnection("127.0.0.1", server.port)
        for job in range(100):
            admit(own, f"many{number}-{job}", gpus=16)

    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    rate = CLIENTS * 100 / (time.perf_counter() - began)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak_mb = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
    began = time.perf_counter()
    server.restart()
    print(
        f"{name}: ready in {started:.1f} s, and in {time.perf_counter() - began:.1f} s with "
        f"3,500 jobs; peak {peak_mb:.0f} MB; 8 hosts in {one[0]:.1f} ms (p99 {one[1]:.1f}), "
        f"baseline {floor[0]:.1f} ms; {rate:,.0f} admissions/s of 2 hosts, from {CLIENTS} clients"
    )


@click.command(help=__doc__)
def main():
    fabric = native.write_json(generate(PRESETS["campus-131k"]))
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        databases = {"SQLite": f"sqlite:///{folder}/db", "Postgres": postgres.new_database()}
        for name, db in databases.items():
            server = Server(Path(folder), db, fabric)
            try:
                measure(name, server)
            finally:
                server.stop()


main()
