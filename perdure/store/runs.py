"""Queries about runs."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from sqlalchemy import ColumnElement, bindparam, true
from sqlmodel import Session, and_, col, func, or_, select

from perdure.core.clock import now
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import (
    DEFAULT_PROFILE,
    ID_LENGTH,
    PrincipalId,
    ProfileId,
    RunId,
    VersionId,
    derived_id,
)
from perdure.core.states import RunCause, RunStatus
from perdure.store.database import take_turns
from perdure.store.paging import Cursor, newest_first
from perdure.store.tables import (
    AttemptRow,
    CheckResultRow,
    ContractVersionRow,
    RunRow,
    SourceSnapshotRow,
    StoreIdentityRow,
)

T = TypeVar("T")

_LONGEST_ID = 80

# Queries that run at every step are built once, since building costs more than running.
_BY_ID = select(RunRow).where(RunRow.id == bindparam("id"))
_LOCKED = _BY_ID.with_for_update().execution_options(populate_existing=True)
_ATTEMPT = select(AttemptRow).where(AttemptRow.id == bindparam("id"))
_ATTEMPTS = select(AttemptRow).where(AttemptRow.run_id == bindparam("run"))
_ATTEMPTS_AT = _ATTEMPTS.where(AttemptRow.purpose == bindparam("purpose"))

OPEN = (RunStatus.RUNNING, RunStatus.WAITING)


class Amount(NamedTuple):
    tokens: int
    micro_usd: int


def is_real(run: type[RunRow] = RunRow) -> ColumnElement[bool]:
    """Leaves out dry runs, trials, and the runs of items, for which their parent stands.

    `run` may be an alias of the table.
    """
    others = [cause for cause in RunCause if cause.is_trial or cause is RunCause.ITEM]
    return and_(~col(run.dry_run), col(run.cause).not_in(others))


def is_listed() -> ColumnElement[bool]:
    """Leaves out turns and the runs of items, which are listed with their session or parent."""
    return and_(col(RunRow.session_id).is_(None), RunRow.cause != RunCause.ITEM)


def is_skipped_by_sources() -> ColumnElement[bool]:
    """Matches runs that were skipped because their sources showed nothing to do.

    A slot that another run blocked is skipped too, but it was never admitted.
    """
    return and_(RunRow.status == RunStatus.SKIPPED, col(RunRow.admitted_at).is_not(None))


def id_for(db: Session, *key: object) -> RunId:
    """Derives a run's id from a key and the store's UUID.

    The run's workflow is named after the id, and two stores may share a Temporal namespace.
    """
    return RunId(derived_id(db.exec(select(StoreIdentityRow.uuid)).one(), *key))


def create(db: Session, run: RunRow, version: ContractVersionRow) -> RunRow:
    """Adds the run, or returns the one that has its id already."""
    keep_version(db, version)
    take_turns(db, run.id)
    return db.get(RunRow, run.id) or db.merge(run)


def keep_version(db: Session, version: ContractVersionRow) -> None:
    take_turns(db, version.id)
    if db.get(ContractVersionRow, version.id) is None:
        db.add(ContractVersionRow.model_validate(version))
        db.flush()


def mark_opened(db: Session, run_id: RunId, by: PrincipalId) -> RunRow:
    """Records that the run's starter or its reader has seen its result, if it has one yet."""
    run = lock(db, run_id)
    if run.outcome:
        run.opened_at = run.opened_at or now()
        run.opened_by_starter |= by == run.principal
        run.opened_by_reader |= by != run.principal
    return run


def was_opened(run: RunRow, by: PrincipalId) -> bool:
    return run.opened_by_starter if by == run.principal else run.opened_by_reader


def get(db: Session, run_id: RunId) -> RunRow:
    return db.exec(_BY_ID, params={"id": run_id}).one()


def lock(db: Session, run_id: RunId) -> RunRow:
    """Locks the run until the transaction ends. Every change to a run's rows starts here."""
    return db.exec(_LOCKED, params={"id": run_id}).one()


def with_version(db: Session, run_id: RunId) -> tuple[RunRow, ContractVersionRow]:
    run = get(db, run_id)
    return run, db.get_one(ContractVersionRow, run.version_id)


def host_of(db: Session, version_id: VersionId) -> str:
    return db.exec(select(ContractVersionRow.host).where(ContractVersionRow.id == version_id)).one()


def find(
    db: Session, principal: PrincipalId, prefix: str, profile: ProfileId | None = DEFAULT_PROFILE
) -> RunRow:
    matches = select(RunRow).where(
        RunRow.principal == principal, in_reach(profile), starts_with(RunRow.id, prefix)
    )
    return only(db.exec(matches.limit(2)).all(), "run", prefix, "perdure runs list")


def in_reach(profile: ProfileId | None) -> ColumnElement[bool]:
    """Matches all contract runs, and the turns of this profile. None matches all turns."""
    return or_(col(RunRow.session_id).is_(None), RunRow.profile == profile) if profile else true()


def starts_with(id_column: str, prefix: str) -> ColumnElement[bool]:
    if len(prefix) == ID_LENGTH:  # A pattern would not use the index.
        return col(id_column) == prefix.lower()
    # SQLite refuses a very long pattern.
    return col(id_column).startswith(prefix[:_LONGEST_ID].lower(), autoescape=True)


def only(matches: Sequence[T], noun: str, prefix: str, listing: str) -> T:
    """The one row that a shortened id stands for."""
    if not matches or not prefix:
        raise NotFound(f"There is no {noun} `{prefix[:_LONGEST_ID]}`.", f"See `{listing}`.")
    if len(matches) > 1:
        raise UsageError(f"More than one {noun} starts with `{prefix}`.", "Give more of the id.")
    return matches[0]


def newest(
    db: Session,
    principal: PrincipalId,
    *,
    contract: str | None = None,
    status: RunStatus | None = None,
    limit: int,
    after: Cursor | None = None,
) -> Sequence[RunRow]:
    """A page of contract runs, newest first."""
    query = select(RunRow).where(RunRow.principal == principal, is_listed())
    if contract:
        query = query.where(RunRow.contract == contract)
    if status:
        query = query.where(RunRow.status == status)
    return db.exec(newest_first(query, RunRow.created_at, RunRow.id, after, limit)).all()


def still_open(db: Session) -> Sequence[RunRow]:
    """The open runs of all principals. This is for maintenance, and not for a user's query."""
    return db.exec(select(RunRow).where(col(RunRow.status).in_(OPEN))).all()


def running(db: Session) -> Sequence[RunRow]:
    """As `still_open`, without those that wait for a person."""
    return db.exec(select(RunRow).where(RunRow.status == RunStatus.RUNNING)).all()


def closed_among(db: Session, ids: set[RunId]) -> set[RunId]:
    query = select(RunRow.id).where(col(RunRow.id).in_(ids), col(RunRow.status).in_(OPEN))
    return ids - set(db.exec(query))


def snapshots(
    db: Session, run_id: RunId, without: int | None = None
) -> Sequence[SourceSnapshotRow]:
    query = select(SourceSnapshotRow).where(SourceSnapshotRow.run_id == run_id)
    if without is not None:
        query = query.where(SourceSnapshotRow.position != without)
    return db.exec(query.order_by(col(SourceSnapshotRow.position))).all()


def findings(db: Session, run_id: RunId) -> Sequence[CheckResultRow]:
    query = select(CheckResultRow).where(CheckResultRow.run_id == run_id)
    return db.exec(query.order_by(col(CheckResultRow.round), col(CheckResultRow.position))).all()


def attempt(db: Session, attempt_id: str) -> AttemptRow:
    return db.exec(_ATTEMPT, params={"id": attempt_id}).one()


def attempts(db: Session, run_id: RunId, purpose: str | None = None) -> Sequence[AttemptRow]:
    query = _ATTEMPTS_AT if purpose else _ATTEMPTS
    return db.exec(query, params={"run": run_id, "purpose": purpose}).all()


def calls_with_spend(db: Session, run_id: RunId, *, in_tokens: bool) -> int:
    """How many of a run's model calls cost money, or with `in_tokens` used any token."""
    amount = (
        AttemptRow.input_tokens + AttemptRow.output_tokens if in_tokens else AttemptRow.micro_usd
    )
    calls = func.count(col(AttemptRow.purpose).distinct())
    return db.exec(select(calls).where(AttemptRow.run_id == run_id, amount > 0)).one()


def spent_since(
    db: Session, since: datetime, like: RunRow, columns: Sequence[str]
) -> tuple[Amount, Amount]:
    """The total spend of the runs that match `like` in `columns`, and the unknown part of it.

    The unknown part is what is still reserved, or was never reported.
    """
    amounts = AttemptRow.input_tokens + AttemptRow.output_tokens, AttemptRow.micro_usd
    is_unknown = or_(col(AttemptRow.usage_unknown), ~col(AttemptRow.charged))
    sums = [func.sum(amount) for amount in amounts]
    query = select(*sums, *(each.filter(is_unknown) for each in sums))
    query = query.where(AttemptRow.created_at >= since)
    if columns:
        query = query.join(RunRow).filter_by(**{name: getattr(like, name) for name in columns})
    db.flush()
    found = [int(total or 0) for total in db.connection().execute(query).one()]
    return Amount(*found[:2]), Amount(*found[2:])
