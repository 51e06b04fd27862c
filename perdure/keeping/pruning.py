"""Removes what old runs said and read. Their rows stay, and whatever later runs depend on."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, delete, select, update

from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import RunId, short
from perdure.core.states import EffectState, Role, RunStatus
from perdure.store import runs
from perdure.store.tables import (
    Approval,
    Attempt,
    Compression,
    Effect,
    Entry,
    Event,
    FileRead,
    Finding,
    Origin,
    Output,
    Run,
    Snapshot,
    Transcript,
    Version,
)
from perdure.store.tables.arrivals import Arrival
from perdure.store.tables.batches import Batch, BatchStatus, Row, Trial
from perdure.store.tables.pairings import Knock
from perdure.store.tables.posts import Post
from perdure.store.tables.remnants import Remnant
from perdure.store.tables.sign_ins import SignIn
from perdure.store.tables.tokens import Token

_LONGEST_PERIOD = timedelta(days=32)
_AT_ONCE = 500
_UNFINISHED = (EffectState.STARTED, EffectState.IN_DOUBT, EffectState.COMPENSATION_FAILED)
_PRUNED = select(Remnant.run_id)


def require_whole(db: Session, run_id: RunId, fix: str) -> None:
    if remnant := db.get(Remnant, run_id):
        raise UsageError(
            f"Run {short(run_id)} was pruned on {remnant.pruned_at.astimezone():%Y-%m-%d}, "
            "with its inputs, its ledger and its undo data.",
            fix,
        )


def due(db: Session, before: datetime) -> Sequence[RunId]:
    return [RunId(each) for each in db.exec(select(Run.id).where(_is_due(before)))]


def _is_due(before: datetime) -> sa.ColumnElement[bool]:
    later = aliased(Run)
    is_superseded = sa.exists().where(
        col(later.principal) == Run.principal,
        col(later.contract) == Run.contract,
        col(later.created_at) > Run.created_at,
        col(later.outcome) == RunStatus.SUCCEEDED,
        runs.is_real(later),
    )
    is_being_undone = sa.exists().where(
        col(Effect.run_id) == Run.id,
        col(Effect.role) == Role.UNDO,
        col(Effect.created_at) >= before,
    )
    return sa.and_(
        col(Run.ended_at) < before,
        col(Run.session_id).is_(None),
        ~col(Run.in_inbox),
        ~sa.exists().where(col(Remnant.run_id) == Run.id),
        ~sa.exists().where(col(Effect.run_id) == Run.id, col(Effect.state).in_(_UNFINISHED)),
        ~is_being_undone,
        # A `contract` source reads the last result.
        sa.or_(col(Run.outcome) != RunStatus.SUCCEEDED, ~runs.is_real(), is_superseded),
    )


def hollow(db: Session, run_id: RunId, before: datetime) -> bool:
    """False if the run is no longer due."""
    db.exec(select(Run.id).where(Run.id == run_id).with_for_update()).all()
    if not db.exec(select(Run.id).where(Run.id == run_id, _is_due(before))).first():
        return False
    run = runs.lock(db, run_id)
    transcripts = select(Transcript.id).where(Transcript.run_id == run_id)
    for part in (Entry, FileRead, Origin, Output, Compression):
        db.exec(delete(part).where(col(part.transcript_id).in_(transcripts)))
    for table in (Transcript, Event, Finding, Snapshot):
        db.exec(delete(table).where(col(table.run_id) == run_id))
    its_own = col(Effect.run_id) == run_id
    db.exec(delete(Approval).where(col(Approval.effect_id).in_(select(Effect.id).where(its_own))))
    holds_a_key = sa.and_(
        col(Effect.once_key).is_not(None),
        col(Effect.repeat_of).is_(None),
        col(Effect.state) == EffectState.DONE,
    )
    db.exec(delete(Effect).where(its_own, ~holds_a_key))
    db.exec(update(Effect).where(its_own).values(approval_id=None, transcript_id=None, prepared={}))
    db.exec(update(Attempt).where(col(Attempt.run_id) == run_id).values(answer=None, error=None))
    db.exec(update(Arrival).where(col(Arrival.run_id) == run_id).values(payload=""))
    run.report, run.instruction, run.inputs = None, None, {}
    db.add(Remnant(run_id=run_id, principal=run.principal))
    return True


def has_pruned_runs(db: Session, batch_id: str) -> bool:
    query = select(Trial.position).where(Trial.batch_id == batch_id, col(Trial.run_id).in_(_PRUNED))
    return db.exec(query.limit(1)).first() is not None


def spent_batches(db: Session, before: datetime, host: str | None) -> Sequence[str]:
    """Those that have finished, and whose runs have all been pruned. Their folders are `host`'s."""
    is_its_run = (col(Trial.batch_id) == Batch.id) & col(Trial.run_id).is_not(None)
    query = select(Batch.id).where(Batch.status == BatchStatus.FINISHED, Batch.created_at < before)
    if host:
        query = query.join(Version, col(Version.id) == Batch.version_id).where(Version.host == host)
    has_whole_run = sa.exists().where(is_its_run, col(Trial.run_id).not_in(_PRUNED))
    return db.exec(query.where(col(Batch.reason).is_(None), ~has_whole_run)).all()


def hollow_batch(db: Session, batch_id: str) -> None:
    db.get_one(Batch, batch_id).reason = "Its rows and reports were pruned."
    db.exec(update(Row).where(col(Row.batch_id) == batch_id).values(data={}, inputs={}))


def expired(before: datetime) -> list[tuple[Any, sa.ColumnElement[bool]]]:
    """The rows that go whole, by table."""
    # Period budgets add up attempts, and a gateway that was down asks `posts` what it has sent.
    long_ago = min(before, now() - _LONGEST_PERIOD)
    is_over = sa.or_(
        col(Post.run_id).is_(None),
        ~sa.exists().where(col(Run.id) == Post.run_id, col(Run.in_inbox)),
    ) & ~sa.exists().where(col(Effect.run_id) == Post.run_id, col(Effect.state).in_(_UNFINISHED))
    return [
        (Attempt, (col(Attempt.created_at) < long_ago) & col(Attempt.run_id).in_(_PRUNED)),
        (Post, (col(Post.claimed_at) < long_ago) & is_over),
        (Token, (col(Token.expires_at) < before) | (col(Token.revoked_at) < before)),
        (SignIn, col(SignIn.expires_at) < now()),
        (Knock, col(Knock.expires_at) < now()),
    ]


def count(db: Session, table: Any, where: sa.ColumnElement[bool]) -> int:
    return db.exec(select(sa.func.count()).select_from(table).where(where)).one()


def remove_some(db: Session, table: Any, where: sa.ColumnElement[bool]) -> int:
    key = list(table.__table__.primary_key)
    some = sa.select(*key).where(where).limit(_AT_ONCE).correlate(None)
    return db.connection().execute(sa.delete(table).where(sa.tuple_(*key).in_(some))).rowcount
