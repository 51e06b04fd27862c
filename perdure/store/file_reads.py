"""Which content of a file an agent has seen. Rows are added with the tool result that showed it."""

from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, insert
from sqlmodel import Session, col, select

from perdure.core.clock import now
from perdure.core.ids import TranscriptId, path_key
from perdure.store.tables import FileReadRow, TranscriptRow

_ADD = insert(FileReadRow)
_NEWEST_FIRST = (
    select(FileReadRow)
    .where(
        FileReadRow.transcript_id == bindparam("of"),
        FileReadRow.path_key == bindparam("key"),
        col(FileReadRow.step) < bindparam("before"),
    )
    .order_by(col(FileReadRow.step).desc(), col(FileReadRow.slot).desc())
    .execution_options(yield_per=10)
)


def add(
    db: Session, of: TranscriptId, step: int, slot: int, digests: Mapping[str, str | None]
) -> None:
    if digests:
        position = {"transcript_id": of, "step": step, "slot": slot, "created_at": now()}
        rows = [position | {"path_key": path_key(n), "digest": d} for n, d in digests.items()]
        db.connection().execute(_ADD, rows)


def latest(db: Session, agent: TranscriptRow, name: str, before: int) -> FileReadRow | None:
    """The agent's latest read of a file before step `before`, leaving out undone turns."""
    asked = {"of": agent.id, "key": path_key(name), "before": before}
    with db.exec(_NEWEST_FIRST, params=asked) as rows:
        for row in rows:
            if not any(first <= row.step <= last for first, last in agent.taken_back):
                return row
    return None


def keys(db: Session, of: TranscriptId) -> Sequence[str]:
    return db.exec(
        select(FileReadRow.path_key).where(FileReadRow.transcript_id == of).distinct()
    ).all()


def copy(db: Session, old: TranscriptId, new: TranscriptId, before: int) -> None:
    query = select(FileReadRow).where(FileReadRow.transcript_id == old, FileReadRow.step < before)
    for row in db.exec(query).all():
        db.add(FileReadRow.model_validate(row, update={"transcript_id": new}))
