"""A run records who asked to undo it, and what its activities have sent through Temporal."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("runs", sa.Column("undo_requests", sa.JSON))
    op.add_column("runs", sa.Column("issued", sa.JSON))
