"""The tables of `for_each`: what a contract remembers of its items, and what a run has to do."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.ids import PrincipalId, RunId
from perdure.core.messages import JsonObject
from perdure.store.tables.columns import id_column, json_column


class ItemRow(SQLModel, table=True):
    """An item that a contract has met. What became of it is read from its latest run."""

    __tablename__ = "items"

    principal: PrincipalId = id_column(primary_key=True)
    contract: str = Field(primary_key=True)
    scope: str = Field(primary_key=True)
    """A digest of the inputs that the source uses. Issue 1 of two repositories is two items."""
    id: str = Field(primary_key=True)
    """A digest of its key."""
    run_id: RunId | None = id_column(default=None, index=True)
    failures: int = 0
    """How many of its runs before the latest have failed."""
    is_requested: bool = False
    """A person has asked for it to be done again."""
    kept: Any = Field(default=None, sa_column=sa.Column(sa.JSON(none_as_null=True)))
    """Its `key` and `value` until it is done, if its source lists an item only once."""
    arrival: int = 0
    """Orders the items that are kept."""
    missing_since: datetime | None = None
    """Since when its source no longer lists it."""


class QueuedItemRow(SQLModel, table=True):
    """An item that a run has chosen. The row is deleted when the item's own run has closed."""

    __tablename__ = "queued_items"

    run_id: RunId = id_column(primary_key=True, foreign_key="runs.id")
    position: int = Field(primary_key=True)
    item: JsonObject = json_column()
    """Becomes the child's `RunRow.item`."""
    child_id: RunId | None = id_column(default=None)
