"""The ledger, and the authority under which its effects happen."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import (
    ApprovalId,
    EffectId,
    GrantId,
    PrincipalId,
    RunId,
    SessionId,
    TranscriptId,
)
from perdure.core.messages import JsonObject
from perdure.core.states import ApprovalScope, ApprovalState, EffectRole, EffectState
from perdure.store.tables.columns import (
    BusyRow,
    enum_column,
    id_column,
    json_column,
    serial_column,
)


class EffectRow(BusyRow, table=True):
    """A row of the ledger."""

    __tablename__ = "effects"
    __table_args__ = (
        sa.Index("ix_effects_of_run", "run_id", "state"),
        sa.Index("ix_effects_by_state", "state", "principal", "contract", "tool"),
    )

    id: EffectId = id_column(primary_key=True)
    run_id: RunId = id_column(foreign_key="runs.id")
    transcript_id: TranscriptId | None = id_column(default=None, index=True)
    """The transcript of the agent that made the call."""
    principal: PrincipalId = id_column()
    contract: str
    position: int = 0
    role: EffectRole = enum_column(EffectRole)
    tool: str
    arguments: JsonObject = json_column()
    effect_class: str
    undo: str
    """How far the effect can be undone, as its tool declared at the time of the call."""
    state: EffectState = enum_column(EffectState)
    reason: str | None = None
    """Why it was refused, failed, is in doubt or could not be undone."""
    was_staged: bool = False
    created_at: datetime = Field(default_factory=now)

    grant_id: GrantId | None = id_column(default=None)
    approval_id: ApprovalId | None = id_column(default=None)
    lacked_authority: bool = False
    """Whether it was denied for lack of a grant, an answer or a ruling, and not by a person."""

    token: str | None = None
    holder: str | None = None
    """The process that holds the claim."""
    claimed_at: datetime | None = None
    """When the first attempt that may have reached the outside world was claimed."""
    deadline: datetime | None = None
    """While started, the end of the claim. While in doubt, the end of the wait for a ruling."""
    prepared: JsonObject = json_column(default_factory=dict)
    failed_attempts: int = Field(default=0, sa_column_kwargs={"name": "setbacks"})
    """Counts attempts that got an error or no answer. A worker's crash does not count."""
    may_retry: bool = False
    """Whether the effect did not happen and should be tried again."""

    settled_at: datetime | None = None
    result: str | None = None
    is_error: bool = False
    receipt: Any = json_column(default=None)
    changes: dict[str, str | None] = json_column(default_factory=dict)
    ruled_by: PrincipalId | None = id_column(default=None, index=True)
    ruled_happened: bool | None = None
    duplicate: str | None = None
    """Evidence that it happened more often than the ledger meant it to."""

    once_key: str | None = Field(default=None, index=True)
    repeat_of: EffectId | None = id_column(default=None)
    """The earlier effect that held the `once_per` key, because of which this one did nothing."""
    undoes: EffectId | None = id_column(default=None, index=True)


class ApprovalRow(SQLModel, table=True):
    __tablename__ = "approvals"

    id: ApprovalId = id_column(primary_key=True)
    effect_id: EffectId = id_column(foreign_key="effects.id")
    arguments_hash: str
    preview: str | None = None
    asked_because: str | None = None
    subjects: list[str] = json_column(default_factory=list)
    """What a lasting approval would cover. Empty if each call needs its own approval."""
    approver: PrincipalId = id_column()
    deputy: PrincipalId | None = id_column(default=None)
    """Who else may answer: whoever started the run, if the contract names no approver."""
    state: ApprovalState = enum_column(ApprovalState, default=ApprovalState.PENDING, index=True)
    expires_at: datetime
    answered_by: PrincipalId | None = id_column(default=None)
    answered_at: datetime | None = Field(default=None, index=True)
    scope: ApprovalScope | None = enum_column(ApprovalScope, default=None)
    reason: str | None = None


class GrantRow(SQLModel, table=True):
    """A grant or a revocation. Rows are only added, and the newest that applies decides."""

    __tablename__ = "grants"
    __table_args__ = (sa.Index("ix_grants_of_tool", "principal", "tool"),)

    serial: int | None = serial_column()
    id: GrantId = id_column()
    principal: PrincipalId = id_column()
    contract: str | None = None
    """None means every contract of the principal."""
    tool: str
    revoked: bool = False
    covers: str | None = None
    """If set, the row approves calls with this subject until the tool is next granted or revoked.
    """
    session_id: SessionId | None = id_column(default=None)
    """If set, the approval holds only in this session."""
    created_at: datetime = Field(default_factory=now)
    expires_at: datetime | None = None
