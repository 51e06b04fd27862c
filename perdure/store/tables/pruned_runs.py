"""The table that records which runs were pruned."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, RunId
from perdure.core.states import UndoState
from perdure.store.tables.columns import enum_column, id_column


class PrunedRunRow(SQLModel, table=True):
    """Records that a run was pruned.

    The run's row stays, as its id makes a trigger run only once.
    """

    __tablename__ = "remnants"

    run_id: RunId = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    pruned_at: datetime = Field(default_factory=now)
    undo: UndoState | None = enum_column(UndoState, default=None)
    """What its ledger said of its undoing."""
