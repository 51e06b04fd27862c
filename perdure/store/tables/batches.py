"""Batches, and their rows."""

from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId, RunId, VersionId
from perdure.core.messages import JsonObject
from perdure.store.tables.columns import count_column, enum_column, id_column, json_column


class BatchStatus(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    """The batch was stopped by its budget, or its workflow was ended in Temporal."""
    CANCELLED = "cancelled"


class BatchRow(SQLModel, table=True):
    """A batch. It keeps running totals, so that a step costs the same however far the batch is."""

    __tablename__ = "batches"

    id: str = Field(primary_key=True)
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column()
    contract: str
    version_id: VersionId = id_column(foreign_key="versions.id")
    models: list[JsonObject] = json_column()
    """For each model, the columns of a run that depend on it."""
    repeat: int
    total: int
    """Rows, times models, times repeats."""
    concurrency: int
    max_micro_usd: int | None = Field(default=None, sa_type=sa.BigInteger)
    max_tokens: int | None = Field(default=None, sa_type=sa.BigInteger)
    created_at: datetime = Field(default_factory=now)
    status: BatchStatus = enum_column(BatchStatus, default=BatchStatus.RUNNING)
    reason: str | None = None
    resumes: int = 0
    taken: int = 0
    passed: int = 0
    failed: int = 0
    micro_usd: int = count_column()
    tokens: int = count_column()
    unknown_micro_usd: int = count_column()
    unknown_tokens: int = count_column()


class BatchInputRow(SQLModel, table=True):
    __tablename__ = "batch_rows"

    batch_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    principal: PrincipalId = id_column()
    line: int
    data: JsonObject = json_column()
    inputs: JsonObject = json_column()
    error: str | None = None


class BatchRunRow(SQLModel, table=True):
    """One run of a batch: an input row, a model and a repeat.

    It is added when it is due to start.
    """

    __tablename__ = "batch_trials"
    __table_args__ = (sa.Index("ix_batch_trials_open", "batch_id", "is_over", "position"),)

    batch_id: str = Field(primary_key=True)
    position: int = Field(primary_key=True)
    principal: PrincipalId = id_column()
    run_id: RunId | None = id_column(default=None)
    """None if the input row is invalid."""
    is_over: bool = False
