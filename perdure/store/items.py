"""Queries about the items of `for_each`, and about the child runs that do them."""

from collections.abc import Sequence

from sqlmodel import Session, col, select

from perdure.core.ids import RunId
from perdure.core.states import EffectRole
from perdure.store import runs
from perdure.store.tables import EffectRow, RunRow
from perdure.store.tables.items import ItemRow, QueuedItemRow


def key_of(child: RunRow) -> str:
    """The key of the run's item, as it is shown."""
    return str((child.item or {}).get("key", ""))


def has_queue(db: Session, parent: RunRow) -> bool:
    """Whether the run has items that have not begun, or whose end it has not counted."""
    query = select(QueuedItemRow.position).where(QueuedItemRow.run_id == parent.id).limit(1)
    return parent.has_chosen_items and db.exec(query).first() is not None


def children(db: Session, parent: RunRow) -> Sequence[RunRow]:
    """The runs of the parent's items, oldest first. Any other run has none."""
    if not parent.has_chosen_items:
        return []
    query = select(RunRow).where(RunRow.parent_id == parent.id)
    return db.exec(query.order_by(col(RunRow.created_at))).all()


def calls_of_children(db: Session, parent: RunRow) -> Sequence[EffectRow]:
    """Their calls, oldest first."""
    if not parent.has_chosen_items:
        return []
    query = select(EffectRow).join(RunRow, col(RunRow.id) == EffectRow.run_id)
    query = query.where(RunRow.parent_id == parent.id, EffectRow.role == EffectRole.CALL)
    return db.exec(query.order_by(col(RunRow.created_at), col(EffectRow.position))).all()


def under_way(db: Session, parent: RunId) -> Sequence[tuple[QueuedItemRow, RunRow]]:
    """The children whose end the parent has not counted yet."""
    query = select(QueuedItemRow, RunRow).join(RunRow, col(RunRow.id) == QueuedItemRow.child_id)
    query = query.where(QueuedItemRow.run_id == parent)
    return db.exec(query.order_by(col(QueuedItemRow.position))).all()


def lock_with_children(db: Session, run_id: RunId) -> tuple[RunRow, list[RunRow]]:
    """Locks the children first, since a child holds its own lock when it wakes its parent."""
    locked = [runs.lock(db, child.id) for child in children(db, runs.get(db, run_id))]
    return runs.lock(db, run_id), locked


def next_queued(db: Session, parent: RunId) -> QueuedItemRow | None:
    query = select(QueuedItemRow).where(
        QueuedItemRow.run_id == parent, col(QueuedItemRow.child_id).is_(None)
    )
    return db.exec(query.order_by(col(QueuedItemRow.position)).limit(1)).first()


def item_of_run(db: Session, child: RunRow) -> ItemRow | None:
    """The item whose latest run this is."""
    return db.exec(select(ItemRow).where(ItemRow.run_id == child.id)).first()
