"""Adds the indexes that keep the web app's lists quick."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"

_LISTED = "session_id IS NULL AND cause <> 'item'"
_IDLE = (
    "cause = 'schedule' AND status IN ('skipped', 'missed', 'nothing_to_report') "
    "AND NOT in_inbox AND verdict IS NULL"
)
_NOT_IDLE = f"{_LISTED} AND NOT ({_IDLE})"
_IN_INBOX = "in_inbox"
_HAS_VERDICT = "verdict IS NOT NULL"


def upgrade() -> None:
    for name, condition, filters in (
        ("ix_runs_idle", _IDLE, ["principal"]),
        ("ix_runs_not_idle", _NOT_IDLE, ["principal"]),
        ("ix_runs_not_idle_of_contract", _NOT_IDLE, ["principal", "contract"]),
        ("ix_runs_with_status", _LISTED, ["principal", "status"]),
        ("ix_runs_of_contract_with_status", _LISTED, ["principal", "contract", "status"]),
        ("ix_runs_inbox_of_starter", _IN_INBOX, ["principal"]),
        ("ix_runs_inbox_of_reader", _IN_INBOX, ["reader"]),
        ("ix_runs_answered_of_starter", _HAS_VERDICT, ["principal"]),
        ("ix_runs_answered_of_reader", _HAS_VERDICT, ["reader"]),
    ):
        columns, where = [*filters, "created_at", "id"], sa.text(condition)
        op.create_index(name, "runs", columns, sqlite_where=where, postgresql_where=where)
    op.create_index("ix_sessions_of_principal", "sessions", ["principal", "updated_at"])
