"""The leader's epoch, the fabric, tenants, jobs, holds, link rates, tokens and events."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    leader = op.create_table(
        "leader",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("cluster_id", sa.Text, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("last_event", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(leader, [{"id": 1, "cluster_id": uuid.uuid4().hex, "epoch": 0, "last_event": 0}])
    op.create_table(
        "fabric",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
        sa.Column("file_digest", sa.Text),
    )
    op.create_table(
        "tenants",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("max_gpus", sa.Integer),
        sa.Column("ceiling_gbps", sa.Double),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("tenant", sa.Text, sa.ForeignKey("tenants.name"), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("candidates", sa.JSON),
        sa.Column("hosts", sa.JSON),
        sa.Column("gpu_indices", sa.JSON),
        sa.Column("gbps", sa.Double),
        sa.Column("wanted_gbps", sa.Double),
        sa.Column("submitted_at", sa.Double, nullable=False),
        sa.Column("admitted_at", sa.Double),
        sa.Column("released_at", sa.Double),
        sa.Column("release_cause", sa.Text),
        sa.Column("lease_expires_at", sa.Double),
    )
    op.create_index("jobs_by_sequence", "jobs", ["sequence"], unique=True)
    op.create_table(
        "holds",
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.create_table(
        "link_rates",
        sa.Column("link", sa.Text, primary_key=True),
        sa.Column("gbps", sa.Double, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text, sa.ForeignKey("tenants.name")),
        sa.Column("label", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("sequence", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("other_subjects", sa.JSON, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
    )
    op.create_index("events_by_tenant", "events", ["tenant", "sequence"])
    op.create_index("events_by_subject", "events", ["subject", "sequence"])
