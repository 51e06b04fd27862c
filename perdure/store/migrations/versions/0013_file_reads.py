"""What each agent last saw in a file."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "file_reads",
        sa.Column("transcript_id", sa.String, sa.ForeignKey("transcripts.id"), primary_key=True),
        sa.Column("path_key", sa.String, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("slot", sa.Integer, primary_key=True),
        sa.Column("digest", sa.String),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
