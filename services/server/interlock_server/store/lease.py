"""The row in Postgres that says who may lead. Only the database's clock is believed.

Each statement commits by itself, so a replica that freezes holds no lock.
"""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from interlock_server.store import schema
from interlock_server.store.engine import create_engine, failures_of

_LEASE = schema.lease.c
_NOW = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)


@dataclass(frozen=True, slots=True)
class Holder:
    id: str
    """Of one process."""
    address: str
    """Where the other replicas reach it."""


class LeaseRow:
    """Each method blocks, and raises StoreError."""

    def __init__(self, url: str, own: Holder, length_s: float) -> None:
        self.own, self.length_s = own, length_s
        self._engine = create_engine(url).execution_options(isolation_level="AUTOCOMMIT")
        sa.event.listen(self._engine, "connect", _wait_for_no_disk)
        values = {"holder": own.id, "address": own.address, "expires_at": _NOW + length_s}
        self._take = (
            insert(schema.lease)
            .values(id=1, **values)
            .on_conflict_do_update(
                index_elements=[_LEASE.id],
                set_=values,
                where=(_LEASE.holder == own.id) | (_LEASE.expires_at < _NOW),
            )
            .returning(_LEASE.id)
        )
        self._release = schema.lease.update().where(_LEASE.holder == own.id).values(expires_at=0)

    def read(self) -> tuple[Holder | None, bool]:
        """Who took it last, and whether it is still theirs."""
        query = sa.select(_LEASE.holder, _LEASE.address, _LEASE.expires_at >= _NOW)
        with failures_of(self._engine), self._engine.connect() as db:
            row = db.execute(query).first()
        return (Holder(row[0], row[1]), row[2]) if row else (None, False)

    def take(self) -> bool:
        """Or renews it. False if it is another's."""
        with failures_of(self._engine), self._engine.connect() as db:
            return db.scalar(self._take) is not None

    def release(self) -> None:
        with failures_of(self._engine), self._engine.connect() as db:
            db.execute(self._release)

    def close(self) -> None:
        self._engine.dispose()


def _wait_for_no_disk(connection: Any, _: object) -> None:
    """A renewal that a crash loses does no harm: it is the epoch that keeps commits safe."""
    connection.execute("SET synchronous_commit = off")
    connection.commit()
