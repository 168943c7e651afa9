"""Holds on links and switches, health checks, cabling findings, spares and replacements."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_JSON = sa.JSON(none_as_null=True)


def _part() -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in ("sort", "part")]


def upgrade() -> None:
    op.create_table(
        "part_holds",
        *_part(),
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("maintenance", sa.Boolean, nullable=False),
        sa.Column("ends_at", sa.Double),
    )
    op.execute(
        "INSERT INTO part_holds (sort, part, owner, cause, since, maintenance) "
        "SELECT 'host', host, owner, cause, since, false FROM holds"
    )
    op.drop_table("holds")
    op.rename_table("part_holds", "holds")
    op.create_table(
        "checks",
        *_part(),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("healthy", sa.Boolean, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("observed_at", sa.Double, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("relapses", sa.Integer, nullable=False),
        sa.Column("lasts_until", sa.Double),
    )
    op.create_table(
        "findings",
        *_part(),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("flaw", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("gbps", sa.Double),
        sa.Column("seen", _JSON),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.create_table(
        "spares",
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("since", sa.Double, nullable=False),
    )
    for name in ("rule_changes", "breaker", "spares"):
        op.add_column("site", sa.Column(name, _JSON))
    op.add_column("site", sa.Column("scanned_at", sa.Double))
    op.add_column("jobs", sa.Column("revision", sa.Integer))
    op.add_column("jobs", sa.Column("replacements", _JSON))
