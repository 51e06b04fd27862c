"""Notes the unreadable sources and failed sub-agents of a run that did not fail.

They are taken from the rows, since a model may leave them out of its report.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlmodel import Session, col, select

from perdure.channels.base import is_json
from perdure.contracts.model import Contract, ReportCheck
from perdure.contracts.sources import MISSING, NO_MATCH, NO_RESULT
from perdure.core.ids import TranscriptId
from perdure.core.labels import one_line
from perdure.core.states import RunStatus
from perdure.store import events, transcript
from perdure.store.tables import ContractVersionRow, RunRow, SourceSnapshotRow, TranscriptRow

INCOMPLETE = "Incomplete: "

_ABSENT = {"file": (MISSING, NO_MATCH), "contract": (NO_RESULT,)}
_MOST_NAMED = 10
_LONGEST_CAUSE = 200


class _Gap(NamedTuple):
    headline: str
    failures: list[tuple[str, str]]
    """What failed, and why."""


def record(db: Session, run: RunRow) -> None:
    """Adds the gaps to the reason of a run being sealed, and to its report if people read that."""
    sources = None if run.parent_id else _sources(db, run)  # An item's parent reports them.
    if not (found := [gap for gap in (_sub_agents(db, run), sources) if gap]):
        return
    headline = INCOMPLETE + " ".join(gap.headline for gap in found)
    note = "\n".join([headline, *(line for gap in found for line in _listed(gap.failures))])
    if run.outcome is RunStatus.SKIPPED:
        run.reason = note if has_no_source(db, run) else f"{run.reason} {note}"
    else:
        run.reason = "\n".join(filter(None, [note, run.reason]))
    if run.report is not None and not _is_for_a_program(db, run):
        run.report = f"{run.report}\n\n{note}".lstrip()
    if run.session_id:
        events.note(db, run.id, note, ok=False)  # Its reply has been streamed already.


def beside_report(run: RunRow) -> str:
    """The note about a successful run's gaps, if it could not be added to the report."""
    return "" if run.report is None or (run.reason or "") in run.report else run.reason or ""


def has_no_source(db: Session, run: RunRow) -> bool:
    """Whether a source was down, and no other could be read."""
    read = db.exec(
        select(SourceSnapshotRow.label, SourceSnapshotRow.error).where(
            SourceSnapshotRow.run_id == run.id
        )
    ).all()
    return all(error for _, error in read) and _sources(db, run) is not None


def _sub_agents(db: Session, run: RunRow) -> _Gap | None:
    query = select(TranscriptRow.id, TranscriptRow.failure).where(TranscriptRow.run_id == run.id)
    agents = db.exec(query.where(TranscriptRow.depth > 0)).all()
    failed = [(f'"{_task(db, agent)}"', failure) for agent, failure in agents if failure]
    count = f"{len(agents) - len(failed):,} of {len(agents):,} sub-agents finished."
    return _Gap(count, sorted(failed)) if failed else None


def _task(db: Session, agent: str) -> str:
    return one_line(transcript.since(db, TranscriptId(agent), 0)[0].message.text)


def _sources(db: Session, run: RunRow) -> _Gap | None:
    query = select(SourceSnapshotRow.label, SourceSnapshotRow.error).where(
        SourceSnapshotRow.run_id == run.id
    )
    read = db.exec(query.order_by(col(SourceSnapshotRow.position))).all()
    down = [(label, error) for label, error in read if error and not _is_absent(label, error)]
    if not down:
        return None
    which = down[0][0] + ", …" * (len(down) > 1)
    return _Gap(f"{len(down):,} of {len(read):,} sources could not be read ({which}).", down)


def _is_absent(label: str, error: str) -> bool:
    """Whether the error only says that an optional file or result does not exist yet."""
    return any(words in error for words in _ABSENT.get(label.partition(":")[0], ()))


def _listed(failures: Sequence[tuple[str, str]]) -> Iterator[str]:
    for what, why in failures[:_MOST_NAMED]:
        yield f"- {what} failed: {one_line(why, _LONGEST_CAUSE)}"
    if more := len(failures[_MOST_NAMED:]):
        yield f"- {more:,} more failed."


def _is_for_a_program(db: Session, run: RunRow) -> bool:
    contract = Contract.model_validate(db.get_one(ContractVersionRow, run.version_id).body)
    checks = (check for check in contract.verifier if isinstance(check, ReportCheck))
    has_schema = any(check.report.schema is not None for check in checks)
    return bool(contract.steps) or has_schema or is_json(run.report or "")
