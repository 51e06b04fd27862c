"""Adds the structured value of what a run read from a source."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.add_column("snapshots", sa.Column("data", sa.JSON(), nullable=False, server_default="{}"))
