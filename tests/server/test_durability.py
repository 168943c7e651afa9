"""Real processes that die, and real databases that fail."""

import asyncio
import json
import random
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import interlock_migrations
from interlock import Client
from interlock_admission.tenants import Tenant
from interlock_control.records import Changes
from interlock_server.store import Store, StoreError, database, schema
from interlock_server.store.engine import create_engine
from support.fabrics import racks, without_hosts
from support.postgres import Postgres
from support.server import eventually


def execute(url, statement):
    engine = create_engine(url)
    with engine.begin() as connection:
        connection.execute(sa.text(statement))
    engine.dispose()


def test_after_kill_9_every_acknowledged_job_is_there_with_the_same_hosts(serve):
    server = serve(racks(*[16] * 12))
    acknowledged, released, numbers = {}, set(), count()

    def submit_until_it_dies(seed):
        rng = random.Random(seed)
        try:
            while True:
                job = server.submit(f"j{next(numbers)}", rng.choice([1, 2, 4, 16]))
                acknowledged[job["id"]] = job
                if rng.random() < 0.4:
                    released.add(server.release(job["id"])["id"])
        except httpx.TransportError:
            return

    for attempt in range(3):
        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(submit_until_it_dies, 8 * attempt + n) for n in range(8)]
            try:
                eventually(lambda least=120 * (attempt + 1): len(acknowledged) >= least)
            finally:
                server.stop()
        assert [client.result() for client in clients] == [None] * 8
        with Client(server.start().url) as client:
            jobs = {job.id: job for job in client.jobs()}
            events = list(client.events())
        for job_id, answer in acknowledged.items():
            if answer["state"] == "admitted":
                kept = jobs[job_id].model_dump(include={"hosts", "gpu_indices", "gbps"})
                assert kept == {field: answer[field] for field in kept}
        assert acknowledged.keys() <= jobs.keys()
        assert {jobs[job_id].state for job_id in released} == {"released"}
        gpus = [
            (host, gpu)
            for job in jobs.values()
            for host, own in zip(job.hosts, job.gpu_indices, strict=True)
            for gpu in own
            if job.state == "admitted"
        ]
        assert len(gpus) == len(set(gpus))
        assert [event.sequence for event in events] == list(range(1, len(events) + 1))
        logged = {event.subjects[0] for event in events if event.kind == "job.admitted"}
        assert logged == {f"job:{job.id}" for job in jobs.values() if job.hosts}


def test_a_restart_keeps_the_queue_link_rates_holds_and_requests(serve):
    server = serve()
    grid = [{"name": "tp", "size": 8}, {"name": "x", "size": 2, "pattern": "chain", "weight": 0.5}]
    fields = {"parallelism": grid, "candidates": ["b1", "a1"], "selector": {}, "within": "zone"}
    server.http.patch("/v1/links/leaf-a-spine", json={"gbps": 500})
    server.http.put("/v1/hosts/a2/holds/operator", json={"cause": "fan"})
    server.submit("running", 16, **fields)
    server.submit("first", 16)
    server.submit("second", 16)
    paths = ["/v1/jobs", "/v1/tenants", "/v1/hosts/a2", "/v1/links/leaf-a-spine", "/v1/events"]
    before = [server.http.get(path).json() for path in paths]
    server.restart()
    assert [server.http.get(path).json() for path in paths] == before
    assert server.post("running", 16, **fields).status_code == 200
    server.release("running")
    assert [server.job(job_id)["state"] for job_id in ("first", "second")] == ["admitted", "queued"]


def test_the_stored_fabric_wins_unless_the_file_has_changed(serve):
    server = serve()
    server.submit("job", 8, hosts=["a1"])
    server.http.put("/v1/fabric", json=racks(2, 2, 2)).raise_for_status()
    assert server.restart().http.get("/v1/fabric").json() == racks(2, 2, 2)

    changed = without_hosts(racks(3, 3), "a1")
    server.fabric_file.write_text(json.dumps(changed))
    assert server.restart().http.get("/v1/fabric").json() == changed
    assert server.job("job")["state"] == "admitted"
    assert server.http.get("/v1/events?job=job").json()["items"][-1]["kind"] == "job.hosts_removed"


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)  # on Postgres the second stands by
def test_a_server_that_has_been_taken_over_commits_nothing(serve, new_server, db):
    old = serve(racks(1))
    new = new_server(db, racks(1)).start()
    refused = old.post("stale", 8)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert new.submit("fresh", 8)["state"] == "admitted"
    assert [job["id"] for job in new.restart().http.get("/v1/jobs").json()["items"]] == ["fresh"]
    statuses = [old.http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/jobs")]
    assert statuses == [200, 503, 503]


def test_the_commit_itself_is_fenced(serve, db):
    """The change of epoch falls between two of the leader's periodic checks."""
    server = serve()
    server.submit("before", 8)
    execute(db, "UPDATE leader SET epoch = epoch + 1")
    assert server.post("after", 8).status_code == 503
    assert server.restart().http.get("/v1/jobs/after").status_code == 404


def test_a_start_that_fails_does_not_disturb_the_running_server(serve, new_server, db):
    server = serve()
    same_port = subprocess.run(server.command, capture_output=True, text=True)
    assert (same_port.returncode, "cannot listen" in same_port.stderr) == (1, True)
    bad_file = new_server(db, "{")
    bad_file.launch()
    assert bad_file.process.wait(30) == 1
    assert server.submit("job", 8)["state"] == "admitted"


def test_after_a_failed_commit_the_working_state_is_dropped(serve, db):
    server = serve(racks(1))
    execute(db, "ALTER TABLE events RENAME TO elsewhere")
    assert server.post("lost", 8).status_code == 503
    assert server.http.get("/v1/jobs/lost").status_code == 404
    execute(db, "ALTER TABLE elsewhere RENAME TO events")
    eventually(lambda: server.http.get("/readyz").is_success)
    assert server.submit("kept", 8)["state"] == "admitted"
    assert server.http.get("/v1/jobs/lost").status_code == 404


def block_commits(url):
    """Until the connection that is returned is closed."""
    is_sqlite = url.startswith("sqlite")
    blocker = sqlite3.connect(url.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(url)
    blocker.execute("UPDATE leader SET epoch = epoch")
    return blocker


def test_a_slow_commit_ends_no_lease_and_a_release_follows_its_submission(serve, db):
    server = serve()
    server.submit("leased", 8, lease_s=2)
    blocker = block_commits(db)
    with ThreadPoolExecutor() as pool:
        submitted = pool.submit(server.submit, "other", 8)
        time.sleep(0.5)
        renewed = pool.submit(server.http.patch, "/v1/jobs/leased")
        released = pool.submit(server.release, "other")
        time.sleep(2)
        blocker.close()
    assert submitted.result()["hosts"] == released.result()["hosts"]
    assert renewed.result().json()["state"] == "admitted"


def test_reads_see_only_what_is_committed(serve, db):
    server, blocker = serve(), block_commits(db)
    with ThreadPoolExecutor() as pool:
        submitted = pool.submit(server.submit, "job", 8)
        time.sleep(0.5)
        assert server.http.get("/v1/jobs").json()["items"] == []
        assert server.http.get("/v1/jobs/job").status_code == 404
        assert not submitted.done()
        blocker.close()
        assert submitted.result() == server.job("job")


@pytest.mark.usefixtures("postgres")
def test_it_rides_out_a_crash_of_postgres(new_server):
    with Postgres() as own:
        server = new_server(own.new_database()).start()
        server.tenant("a")
        job = server.submit("before", 8)
        own.crash()
        assert server.post("during", 8).status_code == 503
        assert server.http.get("/readyz").status_code == 503
        assert server.job("before") == job
        own.start()
        eventually(lambda: server.http.get("/readyz").is_success)
        assert server.job("before") == job
        assert server.submit("during", 8)["hosts"] != job["hosts"]


def test_a_commit_that_hangs_is_given_up_and_the_next_load_sees_how_it_ended(postgres, monkeypatch):
    url = postgres.new_database()

    async def hang_and_load():
        store = Store(url)
        await store.migrate()
        await store.take_over()
        with psycopg.connect(url) as blocker, monkeypatch.context() as patch:
            blocker.execute("UPDATE leader SET epoch = epoch")
            patch.setattr(database, "DEADLINE_S", 0.5)
            with pytest.raises(StoreError, match="no answer in"):
                await store.commit(Changes(tenants={"late": Tenant("late", 1)}))
        stored = await store.load()
        await store.close()
        return stored

    assert list(asyncio.run(hang_and_load()).records.tenants) == ["late"]


def test_the_migrations_make_the_schema_that_the_code_uses(db):
    engine = create_engine(db)
    with engine.begin() as connection:
        interlock_migrations.upgrade(connection)
        options = {"version_table": interlock_migrations.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()


def test_a_later_releases_database_is_refused(serve, db):
    server = serve()
    server.stop()
    execute(db, "UPDATE interlock_version SET version_num = '9999'")
    server.launch()
    assert server.process.wait(30) == 1
    assert "9999, is from a later release" in server.log()
