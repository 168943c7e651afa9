"""Backup, restore and copy, between real databases and under real servers."""

import json
import os
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest
import sqlalchemy as sa

import interlock_migrations
from interlock_server.store import schema, transfer
from interlock_server.store.engine import create_engine
from support.fabrics import racks
from support.postgres import free_port
from support.server import INTERLOCK, eventually

SAMPLES = {bool: True, int: 2**31 - 1, float: 0.1 + 0.2, str: "é'%s :x\n", bytes: bytes(range(256))}


@contextmanager
def connected(url):
    engine = create_engine(url)
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def execute(url, statement):
    with connected(url) as connection:
        connection.exec_driver_sql(statement)


def contents(url):
    with connected(url) as connection:
        found = sa.MetaData()
        found.reflect(connection)
        return {
            name: [
                dict(r) for r in connection.execute(t.select().order_by(*t.primary_key)).mappings()
            ]
            for name, t in found.tables.items()
        }


def fill(url, revision="head", events=1):
    """A value in every column that the revision has, and a lease that has run out."""
    with connected(url) as connection:
        interlock_migrations.upgrade(connection, revision)
        found = sa.MetaData()
        found.reflect(connection)
        for table in found.sorted_tables:
            row = {
                c.name: {"é": [None, 0.1]}
                if isinstance(c.type, sa.JSON)
                else SAMPLES[c.type.python_type]
                for c in table.columns
            }
            if table.name == "events":
                connection.execute(table.insert(), [row | {"sequence": n} for n in range(events)])
            elif table.name not in ("leader", interlock_migrations.VERSION_TABLE):
                connection.execute(table.insert(), row)
    return contents(url)


@pytest.fixture(params=["to-sqlite", "to-postgres"])
def target(request, tmp_path):
    if request.param == "to-sqlite":
        return f"sqlite:///{tmp_path}/target.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def source(tmp_path):
    return f"sqlite:///{tmp_path}/source.db"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "night #1?.db"


@pytest.fixture
def refusal(cli):
    def run(*arguments):
        (line,) = cli("db", *arguments, status=1).stderr.splitlines()
        return line

    return run


@contextmanager
def submissions(server):
    """Yields the jobs acknowledged so far. Each client stops at its first 503."""
    acknowledged, numbers, enough = [], count(), threading.Event()

    def submit():
        while not enough.is_set():
            answer = server.post(f"j{next(numbers)}", 1)
            if answer.status_code == 503:
                return
            acknowledged.append(answer.raise_for_status().json())

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(submit) for _ in range(4)]
        try:
            eventually(lambda: len(acknowledged) >= 30)
            yield acknowledged
        finally:
            enough.set()
    for client in clients:
        client.result()


def test_every_value_survives_but_the_lease_and_the_cluster_id(db, target, file, cli):
    before = fill(db, events=2500)
    assert before.keys() > schema.metadata.tables.keys()
    assert "events: 2,500" in cli("db", "backup", file, "--db", db).stdout
    assert (os.listdir(file.parent), file.stat().st_mode & 0o777) == ([file.name], 0o600)
    assert contents(db) == before
    cli("db", "restore", file, "--db", target)
    after = contents(target)
    assert after["leader"][0].pop("cluster_id") != before["leader"][0].pop("cluster_id")
    assert after == before | {"lease": []}


def test_a_backup_under_submissions_is_one_moment(
    serve, db, source, new_server, file, cli, monkeypatch
):
    server = serve(racks(8, 8), auth=True)
    viewer = server.as_role("viewer").headers
    portable = transfer._portable
    with submissions(server) as acknowledged:

        def after_another_commit(column):
            if column.primary_key:
                in_flight = len(acknowledged) + 4
                eventually(lambda: len(acknowledged) > in_flight)
            return portable(column)

        earlier = list(acknowledged)
        with monkeypatch.context() as patch:
            patch.setattr(transfer, "_portable", after_another_commit)
            cli("db", "backup", file, "--db", db)
    cli("db", "restore", file, "--db", source)
    rows = contents(source)
    jobs = {f"job:{job['id']}" for job in rows["jobs"]}
    assert len(earlier) <= len(jobs) < len(acknowledged)
    assert jobs == {e["subject"] for e in rows["events"] if e["kind"].startswith("job.")}
    assert rows["leader"][0]["last_event"] == len(rows["events"])

    restored = new_server(source, racks(8, 8), auth=True).start()
    assert [restored.job(job["id"])["hosts"] for job in earlier] == [j["hosts"] for j in earlier]
    assert restored.http.get("/v1/jobs", headers=viewer).status_code == 200
    assert restored.submit("new", 1)["id"] == server.submit("new", 1)["id"]


def test_an_older_schema_is_migrated_only_in_the_target(db, target, file, cli):
    before = fill(db, "0001")
    cli("db", "backup", file, "--db", db)
    assert contents(db) == before
    written = file.read_bytes()
    cli("db", "restore", file, "--db", target)
    assert (file.read_bytes(), os.listdir(file.parent)) == (written, [file.name])
    after = contents(target)
    assert after.keys() > schema.metadata.tables.keys()
    assert after["jobs"][0]["lane"] is None
    assert after["jobs"][0].items() > before["jobs"][0].items()


def test_a_restore_in_place_of_a_killed_servers_file(new_server, source, tmp_path, file, cli):
    server = new_server(source).start()
    server.tenant("a")
    cli("db", "backup", file, "--db", source)
    server.submit("later", 1)
    server.stop()
    (tmp_path / "source.db").unlink()
    assert (tmp_path / "source.db-wal").stat().st_size
    cli("db", "restore", file, "--db", source)
    assert (tmp_path / "source.db").stat().st_mode & 0o777 == 0o600
    server.start().submit("later", 2)


def test_a_move_to_postgres_loses_no_acknowledged_job(new_server, source, postgres, cli):
    old = new_server(source, racks(8, 8)).start()
    old.tenant("a")
    (leader,), new_url = contents(source)["leader"], postgres.new_database()
    with submissions(old) as acknowledged:
        cli("db", "copy", "--db", source, "--to", new_url)
        assert old.post("late", 1).status_code == 503
    moved = contents(new_url)
    assert moved == contents(source) | {"lease": []}
    assert moved["leader"][0]["cluster_id"] == leader["cluster_id"]
    assert moved["leader"][0]["epoch"] == leader["epoch"] + 1
    new = new_server(new_url, racks(8, 8)).start()
    assert {job["id"] for job in moved["jobs"]} == {job["id"] for job in acknowledged}
    assert all(new.job(job["id"])["hosts"] == job["hosts"] for job in acknowledged[:30])
    new.submit("late", 1)


def test_an_unusable_target_leaves_the_source_unfenced(source, postgres, tmp_path, refusal):
    before = fill(source)
    used, read_only = postgres.new_database(), postgres.new_database()
    kept = fill(used)
    name = read_only.rpartition("/")[2]
    execute(read_only, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    for to, why in {
        used: "not empty",
        source: "not empty",
        read_only: "read-only",
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x": "refused",
        f"sqlite:///{tmp_path}/absent/x.db": "No such file",
        "mysql://me:hunter2@127.0.0.1/x": "--to must be",
    }.items():
        message = refusal("copy", "--db", source, "--to", to)
        assert why in message
        assert "hunter2" not in message
    assert (contents(source), contents(used)) == (before, kept)


def test_a_postgres_that_has_a_leader_is_not_copied(postgres, target, cli, refusal):
    url = postgres.new_database()
    fill(url)
    execute(url, "UPDATE lease SET holder = 'one', expires_at = extract(epoch FROM now()) + 600")
    before = contents(url)
    assert "one leads it" in refusal("copy", "--db", url, "--to", target)
    assert (contents(url), contents(target)) == (before, {})
    execute(url, "UPDATE lease SET expires_at = extract(epoch FROM now()) - 1")
    cli("db", "copy", "--db", url, "--to", target)
    assert contents(target) == contents(url) | {"lease": []}


def test_an_older_schema_is_copied(db, target, cli):
    before = fill(db, "0002")
    cli("db", "copy", "--db", db, "--to", target)
    assert contents(db) == before | {"leader": [before["leader"][0] | {"epoch": 1}]}
    assert contents(target).keys() > schema.metadata.tables.keys()


def test_a_takeover_during_a_copy_cancels_it(source, target, refusal, monkeypatch):
    fill(source)
    carry = transfer._carry

    def then_taken_over(*arguments):
        counts = carry(*arguments)
        execute(source, "UPDATE leader SET epoch = epoch + 1")
        return counts

    monkeypatch.setattr(transfer, "_carry", then_taken_over)
    assert "took it over during the copy" in refusal("copy", "--db", source, "--to", target)
    assert contents(target) == {}


def test_a_row_that_the_target_refuses_undoes_all(source, postgres, file, cli, refusal):
    fill(source)
    execute(source, "UPDATE tokens SET label = char(97, 0, 98)")
    url = postgres.new_database()
    cli("db", "backup", file, "--db", source)
    assert "NUL" in refusal("restore", file, "--db", url)
    assert "must be restarted" in refusal("copy", "--db", source, "--to", url)
    assert contents(url) == {}


def test_nothing_is_overwritten_unasked(source, target, tmp_path, file, cli, refusal):
    fill(source)
    cli("db", "backup", file, "--db", source)
    first = file.read_bytes()
    execute(source, "DELETE FROM events")
    before, kept = contents(source), fill(target)
    assert "--force" in refusal("backup", file, "--db", source)
    assert "not a backup" in refusal("backup", tmp_path / "source.db", "--db", source, "--force")
    assert "not a backup" in refusal("backup", tmp_path, "--db", source, "--force")
    assert "not empty" in refusal("restore", file, "--db", target)
    assert (file.read_bytes(), contents(source), contents(target)) == (first, before, kept)
    assert "events: 0" in cli("db", "backup", file, "--db", source, "--force").stdout
    assert file.read_bytes() != first


def test_a_source_that_is_missing_or_newer_is_refused(db, tmp_path, file, refusal):
    message = refusal("backup", file, "--db", db)
    assert "no such file" in message or "nothing of Interlock's" in message
    assert not (tmp_path / "interlock.db").exists()
    fill(db)
    assert "No such file" in refusal("backup", tmp_path / "absent" / "x", "--db", db)
    execute(db, "UPDATE interlock_version SET version_num = '9999'")
    assert "later release" in refusal("backup", file, "--db", db)
    assert os.listdir(file.parent) == []


def test_only_a_whole_backup_is_restored(source, target, tmp_path, file, cli, refusal):
    fill(source, events=200)
    cli("db", "backup", file, "--db", source)
    whole = file.read_bytes()
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("UPDATE interlock_version SET version_num = '9999'")
    for content, why in [
        (file.read_bytes(), "9999, is from a later release"),
        (whole[:-1], "cut short"),
        (whole[:8192], "cut short"),
        (whole[:-4096] + bytes(4096), "damaged"),
        (whole[:50], "not a backup"),
        (b"", "not a backup"),
        (json.dumps(racks(2)).encode(), "not a backup"),
        ((tmp_path / "source.db").read_bytes(), "use `interlock db copy`"),
    ]:
        file.write_bytes(content)
        assert why in refusal("restore", file, "--db", target)
    assert "No such file" in refusal("restore", tmp_path / "absent", "--db", target)
    assert not (tmp_path / "target.db").exists()
    assert contents(target) == {}


def test_a_disk_that_fills_keeps_the_last_backup_and_nothing_partial(db, file, cli):
    fill(db, events=5000)
    cli("db", "backup", file, "--db", db)
    last = file.read_bytes()
    for arguments, why in [
        (["backup", file, "--force", "--db", db], f"cannot write {file}: "),
        (["restore", file, "--db", f"sqlite:///{file.parent}/new.db"], "new.db: "),
    ]:
        command = ["prlimit", f"--fsize={len(last) // 2}", *INTERLOCK, "db", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        (line,) = done.stderr.splitlines()
        assert (done.returncode, why in line) == (1, True), line
        assert (os.listdir(file.parent), file.read_bytes()) == ([file.name], last)


def test_sigterm_leaves_nothing_partial(source, file, cli, monkeypatch):
    fill(source)
    monkeypatch.setattr(transfer, "_carry", lambda *_: signal.raise_signal(signal.SIGTERM))
    cli("db", "backup", file, "--db", source, status=1)
    assert os.listdir(file.parent) == []


def test_the_database_is_the_one_that_serve_would_use(source, tmp_path, file, cli, monkeypatch):
    fill(source)
    settings = tmp_path / "interlock.toml"
    settings.write_text(f'[serve]\nhttp = "127.0.0.1:1"\ndb = "{source}"')
    assert source in cli("db", "backup", file, "--config", settings).stdout
    monkeypatch.setenv("INTERLOCK_DB", f"sqlite:///{tmp_path}/new.db")
    assert "new.db" in cli("db", "restore", file, "--config", settings).stdout
