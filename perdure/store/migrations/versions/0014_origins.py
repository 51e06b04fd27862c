"""Where the text that an agent has read came from."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_UNKNOWN = "'text whose origin was not recorded'"


def upgrade() -> None:
    op.create_table(
        "origins",
        sa.Column("transcript_id", sa.String, sa.ForeignKey("transcripts.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("seen_from", sa.Integer, nullable=False),
        sa.Column("untrusted", sa.String),
        sa.Column("links", sa.String, nullable=False),
        sa.Column("trusted_text", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "untrusted_files",
        sa.Column("principal", sa.String, primary_key=True),
        sa.Column("path_key", sa.String, primary_key=True),
        sa.Column("digest", sa.String, nullable=False),
    )
    op.add_column("runs", sa.Column("untrusted", sa.String))
    _mark_what_is_there()


def _mark_what_is_there() -> None:
    """Conversations that were shown data, and finished jobs that had a source or a payload."""
    op.execute(
        "INSERT INTO origins"
        " (transcript_id, number, seen_from, untrusted, links, trusted_text, created_at)"
        f" SELECT transcript_id, 1, 0, {_UNKNOWN}, '', '', created_at FROM sessions"
        " WHERE EXISTS (SELECT 1 FROM entries WHERE entries.transcript_id = sessions.transcript_id"
        " AND CAST(entries.message AS TEXT) LIKE '%<data name=%')"
    )
    op.execute(
        f"UPDATE runs SET untrusted = {_UNKNOWN} WHERE outcome IS NOT NULL"
        " AND (id IN (SELECT run_id FROM snapshots) OR id IN (SELECT run_id FROM arrivals))"
    )
