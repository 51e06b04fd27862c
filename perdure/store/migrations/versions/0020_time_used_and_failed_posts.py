"""Adds a run's used time and a chat message's failure, and drops a column that nothing reads."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("runs", sa.Column("seconds_used", sa.Float()))
    op.add_column("runs", sa.Column("counted_from", sa.DateTime(timezone=True)))
    op.add_column("posts", sa.Column("failure", sa.String()))
    op.drop_column("schedules", "missing")
