"""A store that has runs records when it was upgraded to a release in which data expires."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("identity", sa.Column("expiry_starts_at", sa.DateTime(timezone=True)))
    identity = sa.table("identity", sa.column("expiry_starts_at", sa.DateTime(timezone=True)))
    has_runs = sa.select(sa.literal(1)).select_from(sa.table("runs")).exists()
    op.execute(identity.update().where(has_runs).values(expiry_starts_at=datetime.now(UTC)))
