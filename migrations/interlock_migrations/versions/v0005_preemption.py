"""Notices of preemption, and how far a tenant may borrow."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("notice", sa.JSON(none_as_null=True)))
    op.add_column("tenants", sa.Column("borrow_gpus", sa.Integer))
