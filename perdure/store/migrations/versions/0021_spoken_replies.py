"""Adds whether replies in a chat are also spoken."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column(
        "spots", sa.Column("speaks", sa.Boolean(), nullable=False, server_default=sa.false())
    )
