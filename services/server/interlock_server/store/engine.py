"""Connecting to SQLite or Postgres, so that commits are durable and nothing hangs for ever."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from interlock_migrations import UnknownSchema

_EXPECTED = "--db must be sqlite:///path or postgresql://user@host/database"
_POSTGRES_DEFAULTS = {
    "application_name": "interlock",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "target_session_attrs": "read-write",
    "tcp_user_timeout": "10000",
}
# The second frees the leader's row if the process freezes in the middle of a commit.
_POSTGRES_LIMITS = "SET lock_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'"


class StoreError(Exception):
    """The database failed. If it was during a commit, that may or may not have happened."""


class LaterSchema(StoreError):
    """A later release has migrated the database, so trying again is of no use."""


class Deposed(Exception):
    """Another server has taken the database over."""


def create_engine(location: str) -> sa.Engine:
    try:
        url = sa.make_url(location)
    except (ArgumentError, ValueError):
        raise StoreError(_EXPECTED) from None
    if "@" in (url.host or ""):  # it is the rest of a password, and must not be shown
        raise StoreError("--db: write an @ in the password as %40")
    if url.drivername in ("postgresql", "postgres", "postgresql+psycopg"):
        url = url.set(drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query))
        engine = sa.create_engine(url, pool_size=1, max_overflow=0, hide_parameters=True)
        sa.event.listen(engine, "connect", _prepare_postgres)
    elif url.drivername == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
        engine = sa.create_engine(url, pool_size=1, max_overflow=0, hide_parameters=True)
        sa.event.listen(engine, "connect", _prepare_sqlite)
        sa.event.listen(engine, "begin", _begin_sqlite)
    else:
        raise StoreError(_EXPECTED)
    return engine


def create_private(engine: sa.Engine) -> None:
    """A new SQLite file is for its owner alone, as it will hold the authority's key."""
    with suppress(OSError):  # connecting names the cause
        os.close(os.open(engine.url.database or "", os.O_CREAT | os.O_EXCL, 0o600))


def describe(engine: sa.Engine) -> str:
    """Without the password, wherever in the URL it is."""
    return engine.url.set(drivername=engine.dialect.name, query={}).render_as_string()


@contextmanager
def failures_of(engine: sa.Engine) -> Iterator[None]:
    """Raises each as a StoreError of one line, and drops the connection.

    It may be to a server that has been demoted, and that would refuse writes for ever.
    """
    try:
        yield
    except (SQLAlchemyError, UnknownSchema) as error:
        engine.dispose()
        cause = error.orig if isinstance(error, DBAPIError) else error
        first_line = str(cause).strip().partition("\n")[0]
        kind = LaterSchema if isinstance(error, UnknownSchema) else StoreError
        raise kind(f"database {describe(engine)}: {first_line}") from None


def _prepare_postgres(connection: Any, _: object) -> None:
    connection.execute(_POSTGRES_LIMITS)
    connection.commit()


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # Left to itself, the driver would run a migration's statements outside any transaction.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: sa.Connection) -> None:
    connection.exec_driver_sql("BEGIN")
