"""The database's schema, as Alembic migrations. A released migration is never edited."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

VERSION_TABLE = "interlock_version"


class UnknownSchema(Exception):
    """A later release has migrated the database."""


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Brings the schema up to date, or up to `revision`, inside the caller's transaction."""
    current_revision(connection)
    command.upgrade(_config(connection), revision)


def current_revision(connection: Connection) -> str | None:
    """None if the database has no schema yet. Raises if this release does not know it."""
    scripts = ScriptDirectory.from_config(_config(connection))
    known = {script.revision for script in scripts.walk_revisions()}
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    if (current := context.get_current_revision()) not in (None, *known):
        raise UnknownSchema(f"its schema, {current}, is from a later release of Interlock")
    return current


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config
