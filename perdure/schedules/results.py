"""A contract's results as the source of another: which are valid, and which runs have read one."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import exists
from sqlmodel import Session, col, or_, select

from perdure.contracts.model import ContractSource
from perdure.core.ids import PrincipalId, RunId, short
from perdure.core.states import RunStatus, Verdict
from perdure.sources import reader
from perdure.sources.base import LastResult, digest
from perdure.store import runs, schedules
from perdure.store.tables import RunRow, SourceSnapshotRow
from perdure.store.tables.pruned_runs import PrunedRunRow

REPORT_DIGEST = "report"
"""The key, in a `contract` source's snapshot, of the digest of the whole report that it read."""
_MOST_READERS = 20


@dataclass(frozen=True)
class UsedBy:
    run: RunId
    contract: str


def latest(db: Session, principal: PrincipalId, contract: str) -> LastResult | None:
    """The contract's newest result that was not rejected, undone or pruned."""
    query = select(RunRow.id, RunRow.undo_requests).where(
        schedules.real_runs(principal, contract),
        RunRow.outcome == RunStatus.SUCCEEDED,
        col(RunRow.verdict).is_distinct_from(Verdict.REJECTED),
        ~col(RunRow.roll_back),
        ~exists().where(col(PrunedRunRow.run_id) == RunRow.id),
    )
    query = query.order_by(col(RunRow.created_at).desc()).execution_options(yield_per=10)
    with db.exec(query) as rows:
        found = next((run_id for run_id, requests in rows if not is_undone(requests)), None)
    if found is None:
        return None
    run = runs.get(db, RunId(found))
    return LastResult(run.report or "", run.ended_at or run.created_at)


def is_undone(undo_requests: Mapping[str, bool] | None) -> bool:
    """Whether a person asked to undo the whole run, and not only to remove its branch."""
    return not all((undo_requests or {}).values())


def used_by(db: Session, run: RunRow) -> list[UsedBy]:
    """The first runs that were given its report as a source, and went ahead."""
    if run.report is None or run.dry_run or run.cause.is_trial or run.session_id:
        return []
    query = (
        select(RunRow.id, RunRow.contract)
        .join(SourceSnapshotRow)
        .where(
            RunRow.principal == run.principal,
            RunRow.id != run.id,
            RunRow.status != RunStatus.SKIPPED,
            or_(col(RunRow.ended_at).is_(None), col(RunRow.ended_at) > run.created_at),
            SourceSnapshotRow.label == reader.label(ContractSource(contract=run.contract)),
            or_(
                col(SourceSnapshotRow.data)[REPORT_DIGEST].as_string() == digest(run.report),
                col(SourceSnapshotRow.fingerprint) == digest(run.report),
            ),
        )
    )
    found = db.exec(query.order_by(col(RunRow.created_at)).limit(_MOST_READERS + 1))
    return [UsedBy(RunId(run_id), contract) for run_id, contract in found]


def in_words(users: list[UsedBy]) -> str:
    """A warning that names the runs which used the report. It is empty if there are none."""
    named = ", ".join(f"{short(each.run)} ({each.contract})" for each in users[:_MOST_READERS])
    more = " and later ones" if users[_MOST_READERS:] else ""
    return named and f"These runs have already used its report: {named}{more}. Check their work."
