"""Jobs' lanes, the site's settings, agents' link rates, reservations and the hosts' authority."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("lane", sa.JSON(none_as_null=True)))
    op.create_table(
        "site",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("lanes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("frozen_at", sa.Double),
    )
    op.create_table(
        "observed_rates",
        sa.Column("link", sa.Text, primary_key=True),
        sa.Column("gbps", sa.Double, nullable=False),
    )
    op.create_table(
        "reservations",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("tenant", sa.Text, sa.ForeignKey("tenants.name"), nullable=False),
        sa.Column("level", sa.Text, nullable=False),
        sa.Column("domain", sa.Text, nullable=False),
        sa.Column("gbps", sa.Double, nullable=False),
        sa.Column("starts_at", sa.Double),
        sa.Column("ends_at", sa.Double),
    )
    op.create_table(
        "authority",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("pem", sa.Text, nullable=False),
    )
