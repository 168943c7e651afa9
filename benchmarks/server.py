"""A real server over REST, on each database: start-up, one admission, and many at once.

The fabric is 85% full, callers have a token, and every decision is committed. The baseline is what
no admission can go below: one HTTP round trip and one committed row.
"""

import json
import random
import re
import selectors
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from interlock_server.store.engine import create_engine
from interlock_topology.formats import native
from interlock_topology.generate import PRESETS, generate
from support.postgres import Postgres
from support.server import ADMIN_TOKEN, Server
from support.usage import cpu_s

FULL = 0.85
CLIENTS = 32
ROUNDS, JOBS_A_ROUND = 5, 1000
_LENGTH = re.compile(rb"content-length: (\d+)")


class Caller:
    """One connection. http.client would take a fifth of a core that the server needs."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port))

    def receive(self):
        """The body of an answer that must be a success."""
        data = b""
        while True:
            data += (more := self.socket.recv(2**16))
            assert more, "the server hung up"
            head, ended, body = data.partition(b"\r\n\r\n")
            if ended and len(body) == int(_LENGTH.search(head)[1]):
                assert head.startswith(b"HTTP/1.1 20"), body
                return body

    def call(self, request):
        self.socket.sendall(request)
        return self.receive()


def request(method, path, body=""):
    head = f"Host: 127.0.0.1\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\nContent-Length: {len(body)}"
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


def submission(job_id, hosts):
    stages = 2 if hosts < 64 else 8
    sizes = {"tp": 8, "dp": hosts // stages, "pp": stages}
    grid = [{"name": name, "size": size} for name, size in sizes.items()]
    job = {"id": job_id, "tenant": "a", "gpus": 8 * hosts, "parallelism": grid, "queue": False}
    return request("POST", "/v1/jobs", json.dumps(job))


def release(job_id):
    return request("DELETE", f"/v1/jobs/{job_id}")


def is_admitted(answer):
    return json.loads(answer)["state"] == "admitted"


def fill(caller, hosts):
    """Fills the fabric with jobs of 2 to 256 hosts, then ends some at random."""
    rng, running = random.Random(0), {}
    for number in range(5000):
        size = 2 ** rng.randint(1, 8)
        has_room = sum(running.values()) < 0.99 * hosts
        if has_room and is_admitted(caller.call(submission(f"fill{number}", size))):
            running[f"fill{number}"] = size
    while sum(running.values()) > FULL * hosts:
        caller.call(release(ended := rng.choice(list(running))))
        del running[ended]


def commit(engine, statement="INSERT INTO baseline VALUES (1)"):
    with engine.begin() as db:
        db.exec_driver_sql(statement)


def one_at_a_time(caller, db, samples=500):
    """Milliseconds for each admission, and for the baseline just before it."""
    engine, own, baseline = create_engine(db), [], []
    commit(engine, "CREATE TABLE baseline (n integer)")
    for number in range(samples):
        job, began = submission(f"one{number}", 8), time.perf_counter()
        caller.call(request("GET", "/healthz"))
        commit(engine)
        sent = time.perf_counter()
        answer = caller.call(job)
        own.append((time.perf_counter() - sent) * 1000)
        baseline.append((sent - began) * 1000)
        assert is_admitted(answer), answer
        caller.call(release(f"one{number}"))
    engine.dispose()
    return own, baseline


def together(callers, requests):
    """Each caller sends its next request when it has the answer to its last."""
    answers, unsent = [], iter(requests)
    with selectors.DefaultSelector() as selector:
        for caller in callers:
            selector.register(caller.socket, selectors.EVENT_READ, caller)
            caller.socket.sendall(next(unsent))
        while len(answers) < len(requests):
            for key, _ in selector.select():
                answers.append(key.data.receive())
                if following := next(unsent, None):
                    key.data.socket.sendall(following)
    return answers


def many_at_once(server):
    """Admissions a second, and the server's CPU for each in ms. Rounds fit in the free hosts."""
    callers, took_s, used_s = [Caller(server.port) for _ in range(CLIENTS)], 0, 0
    for round_ in range(ROUNDS):
        ids = [f"many{round_}-{number}" for number in range(JOBS_A_ROUND)]
        jobs = [submission(job_id, 2) for job_id in ids]
        began, cpu_before = time.perf_counter(), cpu_s(server.process.pid)
        answers = together(callers, jobs)
        took_s += time.perf_counter() - began
        used_s += cpu_s(server.process.pid) - cpu_before
        assert all(map(is_admitted, answers))
        together(callers, list(map(release, ids)))
    return ROUNDS * JOBS_A_ROUND / took_s, 1000 * used_s / (ROUNDS * JOBS_A_ROUND)


def time_to_ready(server):
    server.stop()
    began = time.perf_counter()
    server.start()
    return f"{time.perf_counter() - began:.1f} s ({cpu_s(server.process.pid):.1f} s of CPU)"


def measure(server, hosts):
    yield "First start", time_to_ready(server)
    server.tenant("a")
    fill(caller := Caller(server.port), hosts)
    own, baseline = one_at_a_time(caller, server.db)
    p50, p99 = np.percentile(own, [50, 99])
    yield "Admitting 8 hosts, p50 and p99", f"{p50:.1f} and {p99:.1f} ms"
    yield "Baseline, p50", f"{np.median(baseline):.1f} ms"
    rate, cpu_ms = many_at_once(server)
    yield f"Admissions of 2 hosts, {CLIENTS} clients", f"{rate:,.0f} a second"
    yield "The server's CPU for each of those", f"{cpu_ms:.2f} ms"
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak_kb = int(re.search(r"VmHWM:\s+(\d+)", status)[1])
    yield "Peak memory", f"{peak_kb / 1024:.0f} MB"
    yield "Restart with all those jobs stored", time_to_ready(server)


@click.command(help=__doc__)
@click.option("--db", "only", type=click.Choice(["sqlite", "postgres"]), help="Default: both.")
def main(only):
    fabric = generate(PRESETS["campus-131k"])
    text = native.write_json(fabric)
    for name in [only] if only else ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            db = f"sqlite:///{folder}/db"
            if name == "postgres":
                db = stack.enter_context(Postgres()).new_database()
            server = Server(folder, db, text, auth=True)
            stack.callback(server.stop)
            print(name)
            for what, figure in measure(server, len(fabric.hosts)):
                print(f"  {what:36}  {figure}", flush=True)


if __name__ == "__main__":
    main()
