"""Why each approval was asked for, and how far its answer reaches."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("approvals", sa.Column("asked_because", sa.String))
    op.add_column("approvals", sa.Column("scope", sa.String(32)))
