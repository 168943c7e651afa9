"""What an earlier release stored opens whole. The rows are written as that release wrote them."""

import gzip
import json

import sqlalchemy as sa
from alembic import command

import interlock_migrations
from interlock_server.store.engine import create_engine
from support.fabrics import racks

REQUEST = {"tenant": "a", "gpus": 16, "gbps": 40.0, "profile": "collective", "queue": True}
SCHEMA_0001 = {
    "fabric": [{"id": 1, "document": gzip.compress(json.dumps(racks(2, 2)).encode())}],
    "tenants": [{"name": "a", "priority": 3, "ceiling_gbps": 45.0}],
    "jobs": [
        {"id": "runs", "sequence": 1, "tenant": "a", "state": "admitted", "submitted_at": 5.0}
        | {"request": REQUEST | {"id": "runs"}, "hosts": ["b1", "a1"], "admitted_at": 6.0}
        | {"gpu_indices": [list(range(8))] * 2, "gbps": 40.0, "wanted_gbps": 40.0},
        {"id": "waits", "sequence": 2, "tenant": "a", "state": "queued", "submitted_at": 7.0}
        | {"request": REQUEST | {"id": "waits"}},
    ],
    "link_rates": [{"link": "leaf-a-spine", "gbps": 500.0}],
}


def test_a_database_of_schema_0001(db, new_server, monkeypatch):
    upgrade = command.upgrade
    monkeypatch.setattr(command, "upgrade", lambda config, _: upgrade(config, "0001"))
    engine = create_engine(db)
    with engine.begin() as connection:
        interlock_migrations.upgrade(connection)
        for name, rows in SCHEMA_0001.items():
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            assert "lane" not in table.c
            for row in rows:
                connection.execute(table.insert().values(row))
    engine.dispose()

    server = new_server(db).start()
    job = server.job("runs")
    assert (job["hosts"], job["gbps"], job["ceiling_gbps"]) == (["b1", "a1"], 40, 45)
    assert job["lane"] == {"index": 0, "dscp": 0, "service_level": 0}
    assert server.job("waits")["reason"]["shortfall"]["capacity_gbps"] == 500
    assert server.post("runs", 16, gbps=40).status_code == 200
    server.release("runs")
    assert server.restart().job("waits")["state"] == "admitted"
