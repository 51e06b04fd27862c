"""Queries about applied contracts, and about what a contract carries from run to run."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement
from sqlmodel import Session, and_, col, func, select

from perdure.core.errors import NotFound, UsageError, did_you_mean
from perdure.core.ids import PrincipalId, ProfileId
from perdure.core.states import RunCause, RunStatus
from perdure.store.database import take_turns
from perdure.store.runs import is_real
from perdure.store.tables import ContractStateRow, ContractVersionRow, RunRow, ScheduleRow


def lock(db: Session, principal: PrincipalId, contract: str) -> ScheduleRow | None:
    """Locks a contract for the transaction, and returns its schedule if it was ever applied."""
    take_turns(db, f"contract {contract} of {principal}")
    return db.get(ScheduleRow, (principal, contract), populate_existing=True)


def applied(db: Session, principal: PrincipalId) -> Sequence[ScheduleRow]:
    query = select(ScheduleRow).where(ScheduleRow.principal == principal, ~col(ScheduleRow.deleted))
    return db.exec(query.order_by(col(ScheduleRow.contract))).all()


def find(db: Session, principal: PrincipalId, profile: ProfileId, name: str) -> ScheduleRow:
    known = {schedule.contract: schedule for schedule in applied(db, principal)}
    if name in known and (other := known[name].profile) != profile:
        fix = f"Put `--profile {other}` before the command."
        raise UsageError(f"`{name}` is applied under another profile.", fix)
    if name not in known:
        fix = did_you_mean(name, known) or "See `perdure schedules list`."
        raise NotFound(f"No contract named `{name[:80]}` is applied.", fix)
    return known[name]


def overdue_or_unsynced(db: Session, due_before: datetime) -> Sequence[ScheduleRow]:
    """The schedules of all principals that are overdue, or have a change to send to Temporal."""
    is_on = and_(~col(ScheduleRow.deleted), col(ScheduleRow.paused).is_(None))
    is_late = and_(is_on, col(ScheduleRow.next_slot) < due_before)
    return db.exec(
        select(ScheduleRow).where(is_late | (ScheduleRow.told != ScheduleRow.revision))
    ).all()


def timed(db: Session) -> Sequence[ScheduleRow]:
    """The schedules of all principals that have a next slot, paused or not."""
    return db.exec(select(ScheduleRow).where(col(ScheduleRow.next_slot).is_not(None))).all()


def unsynced(db: Session, principal: PrincipalId) -> Sequence[ScheduleRow]:
    behind = and_(ScheduleRow.principal == principal, ScheduleRow.told != ScheduleRow.revision)
    return db.exec(select(ScheduleRow).where(behind)).all()


def contract_state(db: Session, principal: PrincipalId, contract: str) -> ContractStateRow:
    """The contract's stored state. If it has none, a blank row that is not added to the session."""
    found = db.get(ContractStateRow, (principal, contract), populate_existing=True)
    return found or ContractStateRow(principal=principal, contract=contract)


def real_runs(principal: PrincipalId, contract: str) -> ColumnElement[bool]:
    return and_(RunRow.principal == principal, RunRow.contract == contract, is_real())


def has_run(db: Session, principal: PrincipalId, contract: str) -> bool:
    return bool(latest(db, real_runs(principal, contract)))


def is_used(db: Session, principal: PrincipalId, contract: str) -> bool:
    """Whether a new job of this name would inherit another's state or lasting approvals."""
    known = db.get(ScheduleRow, (principal, contract))
    return bool(known and not known.deleted) or has_run(db, principal, contract)


def open_runs(db: Session, principal: PrincipalId, contract: str) -> list[RunRow]:
    """The contract's open runs, in the order in which they get the lease."""
    is_open = col(RunRow.status).in_([RunStatus.RUNNING, RunStatus.WAITING])
    # The filter is in Python, so that the query scans the few open runs and not the contract's many
    # closed ones.
    found = [
        run
        for run in db.exec(select(RunRow).where(is_open).execution_options(populate_existing=True))
        if (run.principal, run.contract, run.dry_run) == (principal, contract, False)
        and not run.cause.comes_in_bulk
    ]
    return sorted(found, key=lambda run: (run.created_at, run.slot or run.created_at, run.id))


def latest(db: Session, where: ColumnElement[bool], count: int = 1) -> Sequence[RunRow]:
    return db.exec(
        select(RunRow).where(where).order_by(col(RunRow.created_at).desc()).limit(count)
    ).all()


def latest_verdicts(db: Session, where: ColumnElement[bool], count: int) -> Sequence[RunRow]:
    query = select(RunRow).where(where, col(RunRow.verdict_at).is_not(None))
    return db.exec(query.order_by(col(RunRow.verdict_at).desc()).limit(count)).all()


def count(db: Session, where: ColumnElement[bool]) -> int:
    return db.exec(select(func.count()).select_from(RunRow).where(where)).one()


def proofs(
    db: Session, schedule: ScheduleRow, *, dry_runs_count: bool
) -> list[tuple[ContractVersionRow, str | None, int]]:
    """How many manual runs of the contract have succeeded, for each version and model."""
    query = select(RunRow.version_id, RunRow.model, func.count()).where(
        RunRow.principal == schedule.principal,
        RunRow.contract == schedule.contract,
        RunRow.cause == RunCause.MANUAL,
        col(RunRow.status).in_([RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT])
        # Otherwise an edit of a job with `for_each` would have to wait for a new item.
        | and_(*(col(RunRow.item_counts)[n].as_integer() == 0 for n in ("chosen", "set_aside"))),
    )
    query = query if dry_runs_count else query.where(~col(RunRow.dry_run))
    found = db.exec(query.group_by(col(RunRow.version_id), col(RunRow.model))).all()
    return [
        (db.get_one(ContractVersionRow, version), model, count) for version, model, count in found
    ]
