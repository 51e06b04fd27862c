"""A parent run queues the items that are due, and starts a child run for one after another."""

from collections.abc import Sequence

from sqlmodel import Session, col, delete

from perdure.contracts.model import Contract
from perdure.contracts.templates import as_text
from perdure.core.clock import now
from perdure.core.ids import RunId, short
from perdure.core.states import RunCause, RunStatus
from perdure.schedules import carry_over, outcomes
from perdure.schedules.for_each import due_items, listing, report, retries
from perdure.sources import reader
from perdure.store import events, items, runs, schedules
from perdure.store.tables import RunRow, SourceSnapshotRow
from perdure.store.tables.arrivals import WebhookDeliveryRow
from perdure.store.tables.items import QueuedItemRow

_INHERITED = (
    *("principal", "profile", "contract", "version_id", "model", "model_was_chosen"),
    *("variables", "inputs", "search_path", "dry_run", "slot"),
)
_SPEND = (
    *("input_tokens", "output_tokens", "micro_usd", "unknown_tokens", "unknown_micro_usd"),
    *("model_calls", "tool_calls"),
)


def queue_items(db: Session, run: RunRow, contract: Contract) -> str | None:
    """Queues the items that are due, or returns why the run is skipped. Raises RunFailure."""
    assert contract.for_each
    for_each, position = contract.for_each, contract.item_source
    snapshots = runs.snapshots(db, run.id)
    own = snapshots[position]
    only_new = bool(own.data.get("only_new"))
    listed = listing.parse(for_each, [] if own.error else reader.value_of(own), only_new=only_new)
    for snapshot in snapshots:
        # A feed with no new entry may still have items that wait.
        if snapshot.skips and (snapshot is not own or listed.items):
            return f"`skip_if` matches {snapshot.label}."
    if run.cause.is_trial or own.error:
        choice = due_items.Choice(list(listed.items.values()))
    else:
        scope = due_items.scope_of(run, contract.sources[position])
        choice = due_items.choose(db, run, for_each, scope, listed.items, only_new=only_new)
        if (choice.due or only_new) and not (run.dry_run or choice.is_full):
            # The items are kept now, so a feed may count them as seen whatever becomes of the run.
            db.add(stored := schedules.contract_state(db, run.principal, run.contract))
            carry_over.commit_sources(db, run, contract, stored, [position])
    chosen = choice.due[: for_each.limit]
    db.add_all(
        QueuedItemRow(run_id=run.id, position=number, item=item)
        for number, item in enumerate(chosen)
    )
    run.item_counts = {
        "chosen": len(chosen),
        "left": len(choice.due) - len(chosen),
        "set_aside": len(choice.set_aside),
        "repeats": listed.repeats,
        "keyless": listed.keyless,
    }
    return None if chosen else report.why_idle(choice.set_aside, listed.keyless)


def advance(db: Session, run_id: RunId, contract: Contract) -> tuple[RunRow, Sequence[RunRow]]:
    """Counts the children that have closed, and makes the next unless one is at work.

    Returns the parent and its open children. With none left, the parent is sealed.
    """
    assert contract.for_each
    parent = runs.lock(db, run_id)
    still_open = _count_closed(db, parent)
    if parent.outcome:
        drop_queue(db, parent)
    elif any(child.status is RunStatus.RUNNING for child in still_open):
        parent.status = RunStatus.RUNNING
    elif queued := items.next_queued(db, run_id):
        still_open.append(_create_child(db, parent, queued, contract.item_source))
    elif still_open:
        parent.status = RunStatus.WAITING
    else:
        report.conclude(db, parent, contract.for_each)
    return parent, still_open


def drop_queue(db: Session, parent: RunRow) -> None:
    """Leaves the items that have no run yet for the next run."""
    unstarted = col(QueuedItemRow.run_id) == parent.id, col(QueuedItemRow.child_id).is_(None)
    if dropped := db.exec(delete(QueuedItemRow).where(*unstarted)).rowcount:
        counts = parent.item_counts or {}
        parent.item_counts = counts | {"left": counts["left"] + dropped}


def _count_closed(db: Session, parent: RunRow) -> list[RunRow]:
    still_open = []
    for queued, child in items.under_way(db, parent.id):
        if child.ended_at is None:
            still_open.append(child)
            continue
        db.delete(queued)
        for name in _SPEND:
            setattr(parent, name, getattr(parent, name) + getattr(child, name))
        parent.usage_estimated |= child.usage_estimated
        parent.untrusted = parent.untrusted or child.untrusted
        said = f"Item {items.key_of(child)} {outcomes.predicate(db, child)}"
        events.note(db, parent.id, said, ok=not child.status.is_bad)
        if retries.met_period_cap(child):
            drop_queue(db, parent)
    return still_open


def _create_child(db: Session, parent: RunRow, queued: QueuedItemRow, item_source: int) -> RunRow:
    child = RunRow(
        id=runs.id_for(db, parent.id, "item", queued.position),
        parent_id=parent.id,
        item=queued.item | {"is_first": queued.position == 0},
        cause=RunCause.ITEM,
        woke=f"started for an item of run {short(parent.id)}",
        created_at=now(),
        **{name: getattr(parent, name) for name in _INHERITED},
    )
    db.add(child)
    db.flush()
    queued.child_id = child.id
    if not (parent.dry_run or parent.cause.is_trial):
        due_items.begin(db, child)
    _share_sources(db, parent, child, item_source)
    return child


def _share_sources(db: Session, parent: RunRow, child: RunRow, item_source: int) -> None:
    """The child gets what its parent has read, with its own item in place of the list."""
    assert child.item
    for snapshot in runs.snapshots(db, parent.id, without=item_source):
        db.add(SourceSnapshotRow.model_validate(snapshot, update={"run_id": child.id}))
    text = as_text(child.item["value"]).replace("\0", "").encode(errors="replace").decode()
    db.add(SourceSnapshotRow(run_id=child.id, position=item_source, label="the item", text=text))
    if arrival := db.get(WebhookDeliveryRow, parent.id):
        db.add(WebhookDeliveryRow.model_validate(arrival, update={"run_id": child.id}))
