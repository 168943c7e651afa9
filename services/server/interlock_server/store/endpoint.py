"""One end of a transfer. Unlike a server's store, it is not changed by being opened."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from alembic.util import CommandError

import interlock_migrations
from interlock_server.store.engine import StoreError, create_engine, describe

_BUSY_S = 15
# A server's limit is too short here: each end sits idle while the other works.
_PATIENCE = "SET LOCAL idle_in_transaction_session_timeout = '10min'"


class Endpoint:
    """Every failure of its database is a StoreError that names it."""

    def __init__(self, name: str, place: Path | sa.Engine) -> None:
        self.name = name
        self._place = place

    @classmethod
    def at(cls, url: str, flag: str) -> "Endpoint":
        try:
            engine = create_engine(url)
        except StoreError as error:
            raise StoreError(str(error).replace("--db", flag)) from None
        is_file = engine.dialect.name == "sqlite"
        place = Path(str(engine.url.database)) if is_file else engine
        return cls(f"database {describe(engine)}", place)

    def refusal(self, why: object) -> StoreError:
        return StoreError(f"{self.name}: {why}")

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One snapshot, which holds no writer up."""
        with self._transaction(writing=False) as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._transaction(writing=True) as db:
            yield db

    @contextmanager
    def filling(self) -> Iterator[sa.Connection]:
        """A transaction on an empty database. After a failure it is as it was."""
        with self._file_made(), self.writing() as db:
            if tables := sa.inspect(db).get_table_names():
                raise self.refusal(f"it is not empty (it has the table {tables[0]}); use a new one")
            yield db

    def revision(self, db: sa.Connection) -> str:
        try:
            revision = interlock_migrations.current_revision(db)
        except (interlock_migrations.UnknownSchema, CommandError) as error:
            raise self.refusal(error) from None
        if revision is None:
            raise self.refusal("it holds nothing of Interlock's")
        return revision

    @contextmanager
    def _file_made(self) -> Iterator[None]:
        made = []
        if isinstance(path := self._place, Path) and not os.path.exists(path):
            try:
                path.touch(0o600, exist_ok=False)
            except OSError as error:
                raise self.refusal(error.strerror) from None
            made = [path, Path(f"{path}-journal")]
        try:
            yield
        except BaseException:
            for file in made:
                with suppress(OSError):
                    file.unlink()
            raise

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[sa.Connection]:
        if isinstance(self._place, Path):
            if not os.path.isfile(self._place):
                raise self.refusal("there is no such file")
            engine = _sqlite_engine(self._place, "rw" if writing else "ro")
            opening = ["PRAGMA foreign_keys = ON", "BEGIN IMMEDIATE" if writing else "BEGIN"]
        else:
            engine = self._place
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            opening = [_PATIENCE] if writing else [snapshot, _PATIENCE]
        if not sa.event.contains(engine, "handle_error", self._explain):
            sa.event.listen(engine, "handle_error", self._explain)
        try:
            with engine.begin() as db:
                for statement in opening:
                    db.exec_driver_sql(statement)
                yield db
        finally:
            engine.dispose()

    def _explain(self, failure: sa.engine.ExceptionContext) -> None:
        if isinstance(error := failure.original_exception, Exception):  # and not an interrupt
            raise self.refusal(str(error).strip().partition("\n")[0])


def _sqlite_engine(path: Path, mode: str) -> sa.Engine:
    """The server's engine would create a missing file, and switch any other to WAL."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sa.create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(uri, _BUSY_S, uri=True, isolation_level=None),
        poolclass=sa.NullPool,
    )
