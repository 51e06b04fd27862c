"""Adds the items of `for_each`, and the runs that do one item each."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.add_column("runs", sa.Column("parent_id", sa.String()))
    op.add_column("runs", sa.Column("item", sa.JSON()))
    op.add_column("runs", sa.Column("item_counts", sa.JSON()))
    op.create_index("ix_runs_parent_id", "runs", ["parent_id"])
    op.create_table(
        "items",
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("contract", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("is_requested", sa.Boolean(), nullable=False),
        sa.Column("kept", sa.JSON()),
        sa.Column("arrival", sa.Integer(), nullable=False),
        sa.Column("missing_since", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("principal", "contract", "scope", "id"),
    )
    op.create_index("ix_items_run_id", "items", ["run_id"])
    op.create_table(
        "queued_items",
        sa.Column("run_id", sa.String(), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("item", sa.JSON(), nullable=False),
        sa.Column("child_id", sa.String()),
        sa.PrimaryKeyConstraint("run_id", "position"),
    )
