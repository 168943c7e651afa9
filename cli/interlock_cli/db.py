"""interlock db"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from interlock_cli.configuring import configured_as
from interlock_cli.output import plain, refusing
from interlock_server.store import StoreError, transfer
from interlock_server.store.endpoint import Endpoint

_file_argument = click.argument("file", type=click.Path(path_type=Path))
_db_option = click.option(
    "--db",
    "url",
    metavar="URL",
    default="sqlite:///interlock.db",
    show_default=True,
    help="Or postgresql://user@host/database. Also INTERLOCK_DB.",
)


@click.group()
def db() -> None:
    """Back the database up, restore it, or move it to Postgres."""


@configured_as("serve", "db")
@db.command()
@_file_argument
@_db_option
@click.option("--force", is_flag=True, help="Replace FILE, if it is an earlier backup.")
def backup(file: Path, url: str, force: bool) -> None:
    """Write one consistent snapshot to FILE. Servers may go on running.

    The file holds the key of the hosts' authority, so only its owner may read it.
    """
    with _transferring():
        source = Endpoint.at(url, "--db")
        counts = transfer.backup(source, file, force)
    click.echo(plain(f"Backed up {_summary(counts)} from {source.name} to {file}."))


@configured_as("serve", "db")
@db.command()
@_file_argument
@_db_option
def restore(file: Path, url: str) -> None:
    """Fill an empty database from a backup, under a new cluster id."""
    with _transferring():
        target = Endpoint.at(url, "--db")
        counts = transfer.restore(file, target)
    click.echo(plain(f"Restored {_summary(counts)} into {target.name}."))


@configured_as("serve", "db")
@db.command()
@_db_option
@click.option("--to", metavar="URL", required=True, help="An empty database.")
def copy(url: str, to: str) -> None:
    """Move the cluster to another database, as from SQLite to Postgres.

    A server that runs on the old one decides nothing more.
    """
    with _transferring():
        source, target = Endpoint.at(url, "--db"), Endpoint.at(to, "--to")
        counts = transfer.copy(source, target)
    click.echo(plain(f"Copied {_summary(counts)} to {target.name}."))
    click.echo(plain(f"Serve from there, and never again from {source.name}."))


@contextmanager
def _transferring() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that no partial file stays."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with refusing(StoreError):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _summary(counts: transfer.Counts) -> str:
    return f"{sum(counts.values()):,} rows (jobs: {counts['jobs']:,}, events: {counts['events']:,})"
