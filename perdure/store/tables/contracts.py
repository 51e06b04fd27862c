"""Contracts as they were run or applied, and what they carry from run to run."""

from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from perdure.config.limits import DEFAULT_RETRIES
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import (
    DEFAULT_PROFILE,
    PrincipalId,
    ProfileId,
    VersionId,
)
from perdure.core.messages import JsonObject
from perdure.store.tables.columns import (
    enum_column,
    id_column,
    json_column,
)


class ContractVersionRow(SQLModel, table=True):
    """A contract as it was when it was run or applied. The row is never changed."""

    __tablename__ = "versions"

    id: VersionId = id_column(primary_key=True)
    path: str
    workspace: str
    host: str = ""
    """The host that has these paths. Its workers get the version's runs, schedule and batches."""
    body: JsonObject = json_column()
    pins: dict[str, str] = json_column()
    """The hash of each script that the contract names."""
    schemas: dict[str, str] = json_column(default_factory=dict)
    """The hash of each tool that comes from an MCP server or a plugin."""
    behaviour: str = ""
    """A digest that is equal for versions that differ only in timing.

    They share their proof runs.
    """
    retries_stated: bool = False
    """Whether `budget.retries` was written out with its default value, which `body` cannot show."""

    @property
    def limits_retries(self) -> bool:
        """Whether its author chose the number of retries."""
        return self.retries_stated or self.body["budget"]["retries"] != DEFAULT_RETRIES

    def but(self, **changes: Any) -> "ContractVersionRow":
        return ContractVersionRow(**self.model_dump() | changes)


class ScheduleRow(SQLModel, table=True):
    """An applied contract. One with no time in its trigger has no Schedule in Temporal."""

    __tablename__ = "schedules"

    principal: PrincipalId = id_column(primary_key=True)
    contract: str = Field(primary_key=True)
    profile: ProfileId = id_column(default=DEFAULT_PROFILE)
    version_id: VersionId = id_column(foreign_key="versions.id")
    model: str | None = None
    variables: dict[str, str | None] = json_column(default_factory=dict)
    search_path: str | None = None
    after: str | None = None
    """The contract after whose success it runs."""
    proven: bool = False
    """Whether the contract has had its proof runs, or they were waived."""
    applied_at: datetime = Field(default_factory=now)
    """When its behaviour last changed. The stop rules count from here, or from `resumed_at`."""
    anchor: datetime
    """When its timing last changed, in whole seconds."""
    next_slot: datetime | None = None
    """The first slot that has no run yet."""
    paused: str | None = None
    """Why the schedule is paused. None if it is not."""
    resumed_at: datetime | None = None
    deleted: bool = False
    revision: int = 1
    """Counts the changes that must be sent to Temporal."""
    told: int = 0
    """The revision that was last sent to Temporal. A change is pending while the two differ."""
    spec_digest: str | None = None
    """A digest of the Schedule's times as last sent to Temporal, used to notice an edit there."""


class ContractStateRow(SQLModel, table=True):
    """What a contract carries from run to run."""

    __tablename__ = "standings"

    principal: PrincipalId = id_column(primary_key=True)
    contract: str = Field(primary_key=True)
    state: JsonObject = json_column(default_factory=dict)
    writers: dict[str, str | None] = json_column(default_factory=dict)
    """Which run committed each value of the state."""
    sources: dict[str, JsonObject] = json_column(default_factory=dict)
    """For each source, its fingerprint and memory from the last successful run that read it."""
    redo: bool = False
    """A result was rejected, so the next run goes ahead even if no source has changed."""
    last_failure: str | None = None
    incident: Layer | None = enum_column(Layer, default=None)
    """The layer of the failure that was last reported to the consumer. A success clears it."""
    failures: int = 0
    failed_at: datetime | None = None
