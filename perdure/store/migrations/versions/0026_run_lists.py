"""Adds the indexes that keep the lists of runs quick."""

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


def upgrade() -> None:
    for name, condition, filters in (
        ("ix_runs_idle", _IDLE, []),
        ("ix_runs_not_idle", _NOT_IDLE, []),
        ("ix_runs_not_idle_of_contract", _NOT_IDLE, ["contract"]),
        ("ix_runs_with_status", _LISTED, ["status"]),
        ("ix_runs_of_contract_with_status", _LISTED, ["contract", "status"]),
    ):
        columns, where = ["principal", *filters, "created_at", "id"], sa.text(condition)
        op.create_index(name, "runs", columns, sqlite_where=where, postgresql_where=where)
