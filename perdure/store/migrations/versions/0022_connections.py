"""Adds sign-ins to outside accounts, their encrypted records, and the runs that wait for one."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.create_table(
        "connections",
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("profile", sa.String(), nullable=False),
        sa.Column("key_id", sa.String()),
        sa.Column("signed_in_at", sa.DateTime(timezone=True)),
        sa.Column("problem", sa.String()),
        sa.Column("link", sa.String()),
        sa.Column("link_made_at", sa.DateTime(timezone=True)),
        sa.Column("link_sent_by", sa.String()),
        sa.PrimaryKeyConstraint("principal", "name"),
    )
    op.create_table(
        "connection_records",
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("principal", "name", "key"),
    )
    op.create_table(
        "connection_waits",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "name"),
    )
