"""Failures that are neither a clean death nor a clean outage."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from interlock_server.store import database
from support.server import eventually, leads


def backends(admin, like="%"):
    query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND "
    query += "application_name = 'interlock' AND query LIKE %s"
    return [pid for (pid,) in admin.execute(query, [like])]


@pytest.fixture
def admin(db):
    with psycopg.connect(db, autocommit=True) as connection:
        yield connection


def test_a_database_that_was_read_only_for_a_moment_is_written_to_again(serve, admin):
    server, setting = (
        serve(),
        f"ALTER DATABASE {admin.info.dbname} SET default_transaction_read_only",
    )
    admin.execute(f"{setting} = on")
    for pid in backends(admin):
        admin.execute("SELECT pg_terminate_backend(%s)", [pid])
    eventually(lambda: "read-only" in server.log())
    admin.execute(f"{setting} = off")
    eventually(lambda: server.post("job", 8).is_success)


def test_connections_that_hang_are_left_behind(new_server, db, admin):
    server = new_server(db)
    # The same command, with less patience for a commit.
    impatient = (
        f"import {database.__name__} as d, interlock_cli.main as m; d.DEADLINE_S = 1; m.main()"
    )
    server.command[1:3] = ["-c", impatient]
    server.start().tenant("a")
    idle = "SELECT count(*) = 0 FROM pg_locks WHERE relation::regclass::text IN ('leader', 'lease')"

    def freeze_idle_backends():
        pids = backends(admin)
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(0.2)
        if admin.execute(idle).fetchone()[0]:
            return pids
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        return None

    frozen = eventually(freeze_idle_backends)
    try:
        assert server.post("lost", 8).status_code == 503
        eventually(lambda: server.post("kept", 8).is_success, 60)
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    time.sleep(0.5)
    assert admin.execute("SELECT id FROM jobs").fetchall() == [("kept",)]


def test_a_thawed_replica_drops_a_change_whose_client_has_gone(serve, new_server, db):
    leader, standby = serve(), new_server(db).start()
    standby.freeze()
    with socket.create_connection(("127.0.0.1", standby.port)) as client:
        client.sendall(b"DELETE /v1/hosts/a1/holds/operator HTTP/1.1\r\nHost: localhost\r\n\r\n")
        time.sleep(1.5)
    leader.http.put("/v1/hosts/a1/holds/operator", json={"cause": "later"}).raise_for_status()
    standby.process.send_signal(signal.SIGCONT)
    for _ in range(5):
        assert standby.http.get("/v1/hosts/a1").json()["holds"]


def test_a_standby_that_stops_ends_waits_but_finishes_changes(serve, new_server, db):
    leader, standby = serve(), new_server(db).start()
    with ThreadPoolExecutor() as pool, psycopg.connect(db) as blocker:
        blocker.execute("LOCK TABLE jobs")
        waiting = pool.submit(standby.http.get, "/v1/events?after=99&wait=50")
        change = pool.submit(standby.post, "job", 8)
        eventually(lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        standby.process.send_signal(signal.SIGTERM)
        assert waiting.result().status_code == 503
        time.sleep(1)
        blocker.rollback()
        assert change.result().json() == leader.job("job")
    assert standby.process.wait(30) == 0


def test_a_leader_without_the_database_is_told_of_its_successor(postgres, new_server, db, admin):
    """By one that never saw it lead."""
    admin.execute(f"CREATE ROLE {admin.info.dbname} SUPERUSER LOGIN")
    old = new_server(db.replace("postgres@", f"{admin.info.dbname}@")).start()
    old.tenant("a")
    old.submit("job", 8)
    admin.execute(f"ALTER ROLE {admin.info.dbname} NOLOGIN")
    for pid in backends(admin):
        admin.execute("SELECT pg_terminate_backend(%s)", [pid])
    expired = "SELECT expires_at < extract(epoch FROM now()) FROM lease"
    eventually(lambda: admin.execute(expired).fetchone()[0])
    new_server(db).start().release("job")
    eventually(lambda: not leads(old))
    assert old.job("job")["state"] == "released"


def test_a_start_that_fails_migrates_nothing(new_server, db, admin):
    server = new_server(db, "{")
    server.launch()
    assert server.process.wait(60) == 1
    assert admin.execute("SELECT to_regclass('leader')").fetchone() == (None,)
