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


def upgrade(connection: Connection) -> None:
    """Brings the schema up to date, inside the caller's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    if (current := context.get_current_revision()) not in (None, *known):
        raise UnknownSchema(f"its schema, {current}, is from a later release of Interlock")
    command.upgrade(config, "head")
