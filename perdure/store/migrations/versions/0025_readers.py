"""Adds who has opened a result and how far a pruned run was undone, and indexes for the history."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    for name in ("opened_by_starter", "opened_by_reader"):
        op.add_column(
            "runs", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    # Who opened it was not recorded, and nobody should find it new again.
    op.execute(
        "UPDATE runs SET opened_by_starter = TRUE, opened_by_reader = TRUE "
        "WHERE opened_at IS NOT NULL"
    )
    op.execute("UPDATE effects SET reason = NULL WHERE state = 'compensated' AND reason LIKE '{%'")
    op.add_column("remnants", sa.Column("undo", sa.String()))
    op.create_index("ix_runs_of_reader", "runs", ["reader", "created_at"])
    op.create_index("ix_approvals_answered_at", "approvals", ["answered_at"])
    op.create_index("ix_effects_ruled_by", "effects", ["ruled_by"])
