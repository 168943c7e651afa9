"""Backup, restore and the move to another database. Each returns the rows of each table.

Rows always move between schemas of one revision, so the source needs no migration.
"""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

import interlock_migrations
from interlock_server.store import schema
from interlock_server.store.backup_file import checked_backup, new_backup
from interlock_server.store.endpoint import Endpoint
from interlock_server.store.engine import StoreError

Counts = dict[str, int]

_BATCH_ROWS = 1000
_NOT_CARRIED = (schema.lease.name, interlock_migrations.VERSION_TABLE)


def backup(source: Endpoint, path: Path, replace: bool) -> Counts:
    with source.reading() as snapshot:
        revision = source.revision(snapshot)
        with new_backup(path, replace) as file:
            return _carry(snapshot, file, _create_tables(file, revision))


def restore(path: Path, target: Endpoint) -> Counts:
    source = checked_backup(path)
    with source.reading() as file:
        revision = source.revision(file)
        with target.filling() as db:
            counts = _carry(file, db, _create_tables(db, revision))
            interlock_migrations.upgrade(db)
            # Agents have seen later epochs than the backup's, and would refuse to go back.
            db.execute(schema.leader.update().values(cluster_id=uuid.uuid4().hex))
    return counts


def copy(source: Endpoint, target: Endpoint) -> Counts:
    with source.reading() as snapshot:
        revision = source.revision(snapshot)
    epoch = None
    try:
        with target.filling() as db:
            tables = _create_tables(db, revision)  # which shows that the target can be written
            epoch = _fence(source)
            with source.reading() as snapshot:
                counts = _carry(snapshot, db, tables)
            interlock_migrations.upgrade(db)
            with source.reading() as now:
                if (now.scalar(sa.select(schema.leader.c.epoch)), source.revision(now)) != (
                    epoch,
                    revision,
                ):
                    raise source.refusal("a server took it over during the copy")
    except StoreError as error:
        if epoch is None:
            raise
        advice = "The source has lost nothing, but a server that ran on it must be restarted."
        raise StoreError(f"{error}. {advice}") from None
    return counts


def _fence(source: Endpoint) -> int:
    """Starts an epoch that no server holds, so that nothing is committed after the snapshot."""
    leader, lease = schema.leader, schema.lease
    with source.writing() as db:
        if db.dialect.name == "postgresql" and sa.inspect(db).has_table(lease.name):
            now = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
            if holder := db.execute(sa.select(lease).where(lease.c.expires_at > now)).first():
                # A standby would only take over from a fenced leader.
                raise source.refusal(
                    f"{holder.holder} leads it; stop every server, and let the lease run out"
                )
        advance = leader.update().values(epoch=leader.c.epoch + 1).returning(leader.c.epoch)
        return int(db.execute(advance).scalar_one())


def _create_tables(db: sa.Connection, revision: str) -> list[sa.Table]:
    """Those to fill, parents first. Reflected, since `schema` knows only the latest revision."""
    interlock_migrations.upgrade(db, revision)
    created = sa.MetaData()
    created.reflect(db)
    return [table for table in created.sorted_tables if table.name not in _NOT_CARRIED]


def _carry(source: sa.Connection, target: sa.Connection, tables: Sequence[sa.Table]) -> Counts:
    for table in reversed(tables):
        target.execute(table.delete())  # what the migrations put there
    counts = {}
    for table in tables:
        portable = sa.table(table.name, *map(_portable, table.columns))
        query = sa.select(
            *(
                sa.cast(portable.c[c.name], sa.Text) if _is_json(c) else portable.c[c.name]
                for c in table.columns
            )
        )
        with source.execute(query, execution_options={"yield_per": _BATCH_ROWS}) as rows:
            for batch in rows.partitions(_BATCH_ROWS):
                values = [dict(zip(portable.c.keys(), row, strict=True)) for row in batch]
                target.execute(portable.insert(), values)
        count = sa.select(sa.func.count()).select_from(portable)
        expected, arrived = (int(db.execute(count).scalar_one()) for db in (source, target))
        if arrived != expected:
            raise StoreError(f"{arrived:,} of the {expected:,} rows of {table.name} arrived")
        counts[table.name] = arrived
    return counts


def _is_json(column: sa.Column[Any]) -> bool:
    return isinstance(column.type, sa.JSON)


def _portable(column: sa.Column[Any]) -> sa.ColumnClause[Any]:
    """JSON moves as untyped text: parsing it would confuse `null` with NULL."""
    return sa.column(column.name, None if _is_json(column) else column.type.as_generic())
