"""Removes old runs' transcripts, inputs and ledgers.

Their rows stay, as does what later runs need.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, delete, select, update

from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import RunId, short
from perdure.core.states import EffectRole, EffectState, RunStatus, Verdict
from perdure.effects import undo_status
from perdure.store import runs
from perdure.store.tables import (
    ApprovalRow,
    AttemptRow,
    CheckResultRow,
    CompressionRow,
    ContractVersionRow,
    EffectRow,
    EntryRow,
    EventRow,
    FileReadRow,
    OriginRow,
    OutputRow,
    RunRow,
    SourceSnapshotRow,
    TranscriptRow,
)
from perdure.store.tables.arrivals import WebhookDeliveryRow
from perdure.store.tables.batches import BatchInputRow, BatchRow, BatchRunRow, BatchStatus
from perdure.store.tables.items import ItemRow
from perdure.store.tables.pairings import PairingRequestRow
from perdure.store.tables.posts import PostRow
from perdure.store.tables.pruned_runs import PrunedRunRow
from perdure.store.tables.sign_ins import SignInRow
from perdure.store.tables.tokens import TokenRow

_LONGEST_PERIOD = timedelta(days=32)
_BATCH_SIZE = 500
_UNFINISHED = (EffectState.STARTED, EffectState.IN_DOUBT, EffectState.COMPENSATION_FAILED)
_PRUNED = select(PrunedRunRow.run_id)


def require_unpruned(db: Session, run_id: RunId, fix: str) -> None:
    if pruned := db.get(PrunedRunRow, run_id):
        raise UsageError(
            f"Run {short(run_id)} was pruned on {pruned.pruned_at.astimezone():%Y-%m-%d}, "
            "with its inputs, its ledger and its undo data.",
            fix,
        )


def due(db: Session, before: datetime) -> Sequence[RunId]:
    return [RunId(each) for each in db.exec(select(RunRow.id).where(_is_due(before)))]


def _is_due(before: datetime) -> sa.ColumnElement[bool]:
    later = aliased(RunRow)
    is_superseded = sa.exists().where(
        col(later.principal) == RunRow.principal,
        col(later.contract) == RunRow.contract,
        col(later.created_at) > RunRow.created_at,
        col(later.outcome) == RunStatus.SUCCEEDED,
        runs.is_real(later),
        col(later.verdict).is_distinct_from(Verdict.REJECTED),
        ~col(later.roll_back),
        ~sa.exists()
        .where(col(EffectRow.run_id) == later.id, col(EffectRow.role) == EffectRole.UNDO)
        .correlate(later),
    )
    is_being_undone = sa.exists().where(
        col(EffectRow.run_id) == RunRow.id,
        col(EffectRow.role) == EffectRole.UNDO,
        col(EffectRow.created_at) >= before,
    )
    return sa.and_(
        col(RunRow.ended_at) < before,
        col(RunRow.session_id).is_(None),
        ~col(RunRow.in_inbox),
        ~sa.exists().where(col(PrunedRunRow.run_id) == RunRow.id),
        ~sa.exists().where(
            col(EffectRow.run_id) == RunRow.id, col(EffectRow.state).in_(_UNFINISHED)
        ),
        ~is_being_undone,
        # The run of an item goes after its parent, which can undo it, and only once it no longer
        # tells why the item is set aside.
        sa.or_(col(RunRow.parent_id).is_(None), col(RunRow.parent_id).in_(_PRUNED)),
        sa.or_(
            col(RunRow.outcome).not_in([RunStatus.FAILED, RunStatus.CANCELLED]),
            ~sa.exists().where(col(ItemRow.run_id) == RunRow.id),
        ),
        # A `contract` source reads the last result that was neither rejected nor undone.
        sa.or_(col(RunRow.outcome) != RunStatus.SUCCEEDED, ~runs.is_real(), is_superseded),
    )


def prune_run(db: Session, run_id: RunId, before: datetime) -> bool:
    """Deletes a run's details and keeps its row.

    Returns False if it is no longer due for pruning.
    """
    db.exec(select(RunRow.id).where(RunRow.id == run_id).with_for_update()).all()
    if not db.exec(select(RunRow.id).where(RunRow.id == run_id, _is_due(before))).first():
        return False
    run = runs.lock(db, run_id)
    undo = undo_status.state(db, run)
    transcripts = select(TranscriptRow.id).where(TranscriptRow.run_id == run_id)
    for part in (EntryRow, FileReadRow, OriginRow, OutputRow, CompressionRow):
        db.exec(delete(part).where(col(part.transcript_id).in_(transcripts)))
    for table in (TranscriptRow, EventRow, CheckResultRow, SourceSnapshotRow):
        db.exec(delete(table).where(col(table.run_id) == run_id))
    of_run = col(EffectRow.run_id) == run_id
    db.exec(
        delete(ApprovalRow).where(
            col(ApprovalRow.effect_id).in_(select(EffectRow.id).where(of_run))
        )
    )
    holds_a_key = sa.and_(
        col(EffectRow.once_key).is_not(None),
        col(EffectRow.repeat_of).is_(None),
        col(EffectRow.state) == EffectState.DONE,
    )
    db.exec(delete(EffectRow).where(of_run, ~holds_a_key))
    db.exec(
        update(EffectRow).where(of_run).values(approval_id=None, transcript_id=None, prepared={})
    )
    db.exec(
        update(AttemptRow).where(col(AttemptRow.run_id) == run_id).values(answer=None, error=None)
    )
    db.exec(
        update(WebhookDeliveryRow)
        .where(col(WebhookDeliveryRow.run_id) == run_id)
        .values(payload="")
    )
    run.report, run.instruction, run.inputs = None, None, {}
    run.item = run.item and {"key": run.item["key"], "value": None}
    db.add(PrunedRunRow(run_id=run_id, principal=run.principal, undo=undo))
    return True


def has_pruned_runs(db: Session, batch_id: str) -> bool:
    query = select(BatchRunRow.position).where(
        BatchRunRow.batch_id == batch_id, col(BatchRunRow.run_id).in_(_PRUNED)
    )
    return db.exec(query.limit(1)).first() is not None


def spent_batches(db: Session, before: datetime, host: str | None) -> Sequence[str]:
    """The finished batches whose runs have all been pruned. With `host`, only that host's."""
    is_its_run = (col(BatchRunRow.batch_id) == BatchRow.id) & col(BatchRunRow.run_id).is_not(None)
    query = select(BatchRow.id).where(
        BatchRow.status == BatchStatus.FINISHED, BatchRow.created_at < before
    )
    if host:
        query = query.join(
            ContractVersionRow, col(ContractVersionRow.id) == BatchRow.version_id
        ).where(ContractVersionRow.host == host)
    has_whole_run = sa.exists().where(is_its_run, col(BatchRunRow.run_id).not_in(_PRUNED))
    return db.exec(query.where(col(BatchRow.reason).is_(None), ~has_whole_run)).all()


def prune_batch(db: Session, batch_id: str) -> None:
    db.get_one(BatchRow, batch_id).reason = "Its rows and reports were pruned."
    db.exec(
        update(BatchInputRow)
        .where(col(BatchInputRow.batch_id) == batch_id)
        .values(data={}, inputs={})
    )


def expired(before: datetime) -> list[tuple[Any, sa.ColumnElement[bool]]]:
    """For each table whose old rows are deleted outright, the condition that matches them."""
    # Period budgets add up attempts, and a gateway that was down asks `posts` what it has sent.
    long_ago = min(before, now() - _LONGEST_PERIOD)
    is_over = sa.or_(
        col(PostRow.run_id).is_(None),
        ~sa.exists().where(col(RunRow.id) == PostRow.run_id, col(RunRow.in_inbox)),
    ) & ~sa.exists().where(
        col(EffectRow.run_id) == PostRow.run_id, col(EffectRow.state).in_(_UNFINISHED)
    )
    return [
        (AttemptRow, (col(AttemptRow.created_at) < long_ago) & col(AttemptRow.run_id).in_(_PRUNED)),
        (PostRow, (col(PostRow.claimed_at) < long_ago) & is_over),
        (TokenRow, (col(TokenRow.expires_at) < before) | (col(TokenRow.revoked_at) < before)),
        (SignInRow, col(SignInRow.expires_at) < now()),
        (PairingRequestRow, col(PairingRequestRow.expires_at) < now()),
    ]


def count(db: Session, table: Any, where: sa.ColumnElement[bool]) -> int:
    return db.exec(select(sa.func.count()).select_from(table).where(where)).one()


def remove_some(db: Session, table: Any, where: sa.ColumnElement[bool]) -> int:
    key = list(table.__table__.primary_key)
    some = sa.select(*key).where(where).limit(_BATCH_SIZE).correlate(None)
    return db.connection().execute(sa.delete(table).where(sa.tuple_(*key).in_(some))).rowcount
