"""Runs, with their source snapshots, model attempts, check results and events."""

from datetime import datetime

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import (
    DEFAULT_PROFILE,
    PrincipalId,
    ProfileId,
    RunId,
    SessionId,
    VersionId,
)
from perdure.core.messages import JsonObject
from perdure.core.states import RunCause, RunStatus, Verdict
from perdure.store.tables.columns import (
    BusyRow,
    count_column,
    enum_column,
    id_column,
    json_column,
    serial_column,
)

# A database uses a partial index only for a query that has its condition, with the same constants.
_LISTED = "session_id IS NULL AND cause <> 'item'"
_IS_IDLE = (
    "cause = 'schedule' AND status IN ('skipped', 'missed', 'nothing_to_report') "
    "AND NOT in_inbox AND verdict IS NULL"
)
LISTED = sa.text(_LISTED)
"""Leaves out turns and the runs of items, which are listed with their session or parent."""
IDLE = sa.text(_IS_IDLE)
NOT_IDLE = sa.text(f"{_LISTED} AND NOT ({_IS_IDLE})")
IN_INBOX = sa.text("in_inbox")
HAS_VERDICT = sa.text("verdict IS NOT NULL")


def _list_index(name: str, where: sa.TextClause, *filters: str) -> sa.Index:
    columns = *filters, "created_at", "id"
    return sa.Index(name, *columns, sqlite_where=where, postgresql_where=where)


class StoreIdentityRow(SQLModel, table=True):
    """The store's identity, in a single row. Task queues and outgoing keys contain its UUID."""

    __tablename__ = "identity"

    uuid: str = Field(primary_key=True)
    expiry_starts_at: datetime | None = None
    """When the store was upgraded from a release in which nothing expired. Ages count from then."""


class RunRow(BusyRow, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        sa.Index("ix_runs_newest", "principal", "created_at"),
        sa.Index("ix_runs_of_contract", "principal", "contract", "created_at"),
        sa.Index("ix_runs_in_inbox", "in_inbox", "created_at"),
        sa.Index("ix_runs_of_reader", "reader", "created_at"),
        sa.Index("ix_runs_by_verdict", "principal", "contract", "verdict_at"),
        _list_index("ix_runs_idle", IDLE, "principal"),
        _list_index("ix_runs_not_idle", NOT_IDLE, "principal"),
        _list_index("ix_runs_not_idle_of_contract", NOT_IDLE, "principal", "contract"),
        _list_index("ix_runs_with_status", LISTED, "principal", "status"),
        _list_index("ix_runs_of_contract_with_status", LISTED, "principal", "contract", "status"),
        _list_index("ix_runs_inbox_of_starter", IN_INBOX, "principal"),
        _list_index("ix_runs_inbox_of_reader", IN_INBOX, "reader"),
        _list_index("ix_runs_answered_of_starter", HAS_VERDICT, "principal"),
        _list_index("ix_runs_answered_of_reader", HAS_VERDICT, "reader"),
    )

    id: RunId = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column(default=DEFAULT_PROFILE)
    contract: str
    session_id: SessionId | None = id_column(default=None, index=True)
    """Set if it is a turn of a conversation. Its contract is then made from the profile."""
    version_id: VersionId = id_column(foreign_key="versions.id")
    model: str | None = None
    model_was_chosen: bool = False
    """Whether the model was chosen with `--model`, and not by the contract or the settings."""
    variables: dict[str, str | None] = json_column(default_factory=dict)
    """Exported variables, as `core.handover` pins them. Never a key or a secret."""
    inputs: JsonObject = json_column(default_factory=dict)
    search_path: str | None = None
    dry_run: bool = False
    cause: RunCause = enum_column(RunCause, default=RunCause.MANUAL)
    woke: str = "started by hand"
    slot: datetime | None = None
    forked_from: RunId | None = id_column(default=None)
    from_step: int | None = None
    """For a fork, its first own step. Earlier steps are copies."""
    instruction: str | None = None
    """For a fork, the instruction that is added before that step."""
    parent_id: RunId | None = id_column(default=None, index=True)
    """For the run of one item of `for_each`, the run that chose the item."""
    item: JsonObject | None = json_column(default=None)
    """That item: its `key` as shown, its `value`, and the `scope` and `id` of its `ItemRow`.

    A retry has its `earlier_run`, and how often it has `failed`. `is_first` is true for a parent's
    first child, and `met_outage` once a call has found its service unavailable.
    """
    item_counts: dict[str, int] | None = json_column(default=None)
    """A parent's counts: `chosen`, `left`, `set_aside`, `repeats` and `keyless`.

    `done` and `newly_set_aside` are added once all of its children have closed.
    """
    untrusted: str | None = None
    """Describes the first untrusted text that the run read.

    Its report and state are untrusted too.
    """
    created_at: datetime = Field(default_factory=now)
    admitted_at: datetime | None = None
    """When the run took its contract's lease. It holds the lease until `has_let_go` is set."""
    seconds_used: float | None = None
    """How much of `budget.time` was used before the run last began to wait for a person."""
    counted_from: datetime | None = None
    """When the run was admitted or last stopped waiting for a person. None while it waits."""
    has_let_go: bool = False
    """Whether the run has released its contract's lease."""
    ended_at: datetime | None = None

    status: RunStatus = enum_column(RunStatus, default=RunStatus.RUNNING, index=True)
    outcome: RunStatus | None = enum_column(RunStatus, default=None)
    """Set once, which seals the run. It becomes the status after clean-up and delivery."""
    report: str | None = None
    failure_layer: Layer | None = enum_column(Layer, default=None)
    reason: str | None = None
    """Why it failed, was cancelled or skipped, or had nothing to report."""
    roll_back: bool = False
    """Whether the run's effects must be undone before it closes."""
    undo_requests: dict[str, bool] | None = json_column(default=None)
    """The ids of manual undo requests, each with whether it is only for the run's git branch."""
    issued: list[str] | None = json_column(default=None)
    """See `activities.payload_digests`."""
    decisions: int = 0
    """Counts the answers and rulings that its workflow must wake up for."""
    decisions_signalled: int = 0

    news: list[str] | None = json_column(default=None)
    """The kinds of notification that the run's outcome calls for. None until that is decided."""
    in_inbox: bool = False
    reader: str | None = None
    """The consumer's name, or whoever it was routed to."""
    routed_by: PrincipalId | None = id_column(default=None)
    opened_at: datetime | None = None
    """When anybody first opened its result."""
    opened_by_starter: bool = False
    opened_by_reader: bool = False
    """It counts only if the reader is somebody else than the principal who started the run."""
    verdict: Verdict | None = enum_column(Verdict, default=None)
    verdict_why: str | None = None
    verdict_by: PrincipalId | None = id_column(default=None)
    verdict_at: datetime | None = None

    input_tokens: int = count_column()
    output_tokens: int = count_column()
    micro_usd: int = count_column()
    unknown_tokens: int = count_column()
    unknown_micro_usd: int = count_column()
    """The most that attempts with no reported usage can have cost. It counts against caps."""
    reserved_tokens: int = count_column()
    reserved_micro_usd: int = count_column()
    model_calls: int = 0
    tool_calls: int = 0
    usage_estimated: bool = False
    effect_count: int = 0
    """A counter that gives each effect its position."""

    @property
    def has_chosen_items(self) -> bool:
        """Whether it is a parent of `for_each` that has read its list."""
        return self.item_counts is not None


class SourceSnapshotRow(SQLModel, table=True):
    """What a source held when the run read it."""

    __tablename__ = "snapshots"

    run_id: RunId = id_column(primary_key=True, foreign_key="runs.id")
    position: int = Field(primary_key=True)
    label: str
    text: str
    error: str | None = None
    skips: bool = False
    """Whether the source's `skip_if` matched."""
    fingerprint: str | None = None
    memory: JsonObject = json_column(default_factory=dict)
    """The state that the source gets back on the next run, if this run succeeds."""
    data: JsonObject = json_column(default_factory=dict)
    """Under `value`, the content as JSON data, if `text` alone does not tell it.

    Other keys hold facts about the reading, such as how it differs from the one before.
    """


class AttemptRow(BusyRow, table=True):
    """One request to a model. It holds its reservation until the real figures replace it."""

    __tablename__ = "attempts"
    __table_args__ = (sa.Index("ix_attempts_of_call", "run_id", "purpose"),)

    id: str = Field(primary_key=True)
    run_id: RunId = id_column(foreign_key="runs.id")
    purpose: str
    """Names the call. Retries of one call share it."""
    input_tokens: int
    output_tokens: int
    micro_usd: int = count_column()
    created_at: datetime = Field(default_factory=now, index=True)
    charged: bool = False
    usage_unknown: bool = False
    """Whether the attempt ended with no reported usage, so that its figures are an upper bound."""
    answered: bool = False
    refused: bool = False
    error: str | None = None
    flaw: str | None = None
    """The name of the `ReplyDefect` for which its reply was dropped."""
    retry_delay: float | None = None
    """The seconds between its failure and the next attempt."""
    answer: str | None = None
    """The reply to a call that is no part of a transcript, such as a judge's."""


class CheckResultRow(SQLModel, table=True):
    """What one check of the verifier found."""

    __tablename__ = "findings"

    run_id: RunId = id_column(primary_key=True, foreign_key="runs.id")
    round: int = Field(primary_key=True)
    position: int = Field(primary_key=True)
    label: str
    passed: bool | None
    """None if the check could not apply, as in a dry run."""
    evidence: str


class EventRow(SQLModel, table=True):
    """One event in a run's log, for clients that watch the run."""

    __tablename__ = "events"
    # Drafts are deleted, and SQLite would otherwise hand their ids out again.
    __table_args__ = (
        sa.Index("ix_events_of_run", "run_id", "id"),
        sa.Index("ix_events_by_kind", "run_id", "kind"),
        {"sqlite_autoincrement": True},
    )

    id: int | None = serial_column()
    run_id: RunId = id_column(foreign_key="runs.id")
    kind: str
    data: JsonObject = json_column()
