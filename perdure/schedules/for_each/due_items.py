"""What a contract remembers of its items, and so which of them are due."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from enum import IntEnum, auto
from itertools import count

from sqlmodel import Session, col, delete, or_, select

from perdure.contracts.for_each import MOST_ITEMS, ForEach
from perdure.contracts.model import Source
from perdure.contracts.templates import references, strings
from perdure.core.clock import now
from perdure.core.ids import RunId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.states import RunStatus
from perdure.schedules.for_each import retries
from perdure.store import items, runs, schedules
from perdure.store.tables import RunRow
from perdure.store.tables.items import ItemRow

FORGOTTEN_AFTER = timedelta(days=90)
"""How long an item is remembered once its source no longer lists it."""

_IDS_IN_A_QUERY = 500
_DONE = (RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT)


class _Rank(IntEnum):
    REQUESTED = auto()
    TRIED = auto()
    NEW = auto()
    UNCOUNTED = auto()
    """Its failures do not count, so it might otherwise hold the others back for ever."""


@dataclass
class Choice:
    due: list[JsonObject] = field(default_factory=list)
    """In the order in which to do them."""
    set_aside: list[RunRow] = field(default_factory=list)
    """The latest runs of the items that wait for a person."""
    is_full: bool = False
    """So many items are kept already that the new ones were not taken."""


def scope_of(run: RunRow, source: Source) -> str:
    used = (ref for _, text in strings(source.model_dump(mode="json")) for ref in references(text))
    inputs = {ref.name: run.inputs.get(ref.name) for ref in used if ref.namespace == "input"}
    return derived_id(json.dumps(inputs, sort_keys=True))


def choose(
    db: Session,
    run: RunRow,
    for_each: ForEach,
    scope: str,
    listed: dict[str, JsonObject],
    *,
    only_new: bool,
) -> Choice:
    """Finds the items that are due, and records which are listed, unless this is a dry run.

    With `only_new` the source never lists an item again, so each is kept until it is done.
    """
    schedules.lock(db, run.principal, run.contract)
    known = {row.id: (row, status) for row, status in _known(db, run, scope, list(listed))}
    kept = {id_: row.kept for id_, (row, _) in known.items() if only_new and row.kept}
    choice = Choice(is_full=len(kept) >= MOST_ITEMS)
    offered = kept if choice.is_full else kept | listed
    behaviour = runs.with_version(db, run.id)[1].behaviour
    ranked: list[tuple[_Rank, JsonObject]] = []
    unfinished: dict[str, JsonObject] = {}
    for id_, item in offered.items():
        row, status = known.get(id_, (None, None))
        if row and status in _DONE and not row.is_requested:
            continue
        unfinished[id_], entry = item, item | {"id": id_, "scope": scope}
        if not (row and row.run_id and status):
            ranked.append((_Rank.NEW, entry))
        elif not status.is_open:
            latest = runs.get(db, row.run_id)
            failed = retries.failures(db, row, latest, behaviour)
            if not row.is_requested and retries.why_set_aside(db, latest, failed, for_each.tries):
                choice.set_aside.append(latest)
            else:
                tried = entry | {"earlier_run": latest.id, "failed": failed}
                ranked.append((_rank(row, latest), tried))
    choice.due = [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
    if not run.dry_run:
        rows = {id_: row for id_, (row, _) in known.items()}
        if only_new:
            _keep(db, run, scope, rows, unfinished)
        present = {*listed, *(entry["id"] for entry in choice.due)}
        for id_, row in rows.items():
            row.missing_since = None if id_ in present else row.missing_since or now()
        _forget(db, run)
    return choice


def begin(db: Session, child: RunRow) -> None:
    """Makes this run the latest of its item."""
    assert child.item
    scope, id_ = child.item["scope"], child.item["id"]
    row = db.get(ItemRow, (child.principal, child.contract, scope, id_))
    row = row or _add(db, child, scope, id_)
    row.run_id, row.failures, row.is_requested = child.id, child.item.get("failed", 0), False


def request_again(db: Session, run_id: RunId) -> None:
    """Has the next run do a child's item again, or those of a parent's that are not done."""
    run = runs.get(db, run_id)
    schedules.lock(db, run.principal, run.contract)
    for child in [run] if run.parent_id else items.children(db, run):
        is_wanted = child is run or child.status.is_bad
        if is_wanted and child.item and child.ended_at and (row := items.item_of_run(db, child)):
            row.is_requested, row.missing_since = True, None
            if row.arrival:
                row.kept = {name: child.item[name] for name in ("key", "value")}


def _rank(row: ItemRow, latest: RunRow) -> _Rank:
    if row.is_requested:
        return _Rank.REQUESTED
    is_uncounted = latest.outcome is RunStatus.FAILED and not retries.is_counted(latest)
    return _Rank.UNCOUNTED if is_uncounted else _Rank.TRIED


def _keep(
    db: Session,
    run: RunRow,
    scope: str,
    rows: dict[str, ItemRow],
    unfinished: dict[str, JsonObject],
) -> None:
    arrivals = count(1 + max((row.arrival for row in rows.values()), default=0))
    for id_, item in unfinished.items():
        row = rows.get(id_) or _add(db, run, scope, id_)
        if not row.kept:
            row.kept, row.arrival = item, next(arrivals)
    for id_ in rows.keys() - unfinished.keys():
        rows[id_].kept = None


def _add(db: Session, run: RunRow, scope: str, id_: str) -> ItemRow:
    db.add(row := ItemRow(principal=run.principal, contract=run.contract, scope=scope, id=id_))
    return row


def _known(
    db: Session, run: RunRow, scope: str, ids: list[str]
) -> Iterator[tuple[ItemRow, RunStatus | None]]:
    """The items that are listed now, were listed last time, or are kept. Oldest first."""
    query = select(ItemRow, col(RunRow.status)).outerjoin(RunRow, col(RunRow.id) == ItemRow.run_id)
    query = query.where(
        ItemRow.principal == run.principal, ItemRow.contract == run.contract, ItemRow.scope == scope
    )
    is_live = or_(col(ItemRow.missing_since).is_(None), col(ItemRow.kept).is_not(None))
    yield from db.exec(query.where(is_live).order_by(col(ItemRow.arrival))).all()
    for start in range(0, len(ids), _IDS_IN_A_QUERY):
        some = col(ItemRow.id).in_(ids[start : start + _IDS_IN_A_QUERY])
        yield from db.exec(query.where(some, ~is_live)).all()


def _forget(db: Session, run: RunRow) -> None:
    db.exec(
        delete(ItemRow).where(
            col(ItemRow.principal) == run.principal,
            col(ItemRow.contract) == run.contract,
            col(ItemRow.missing_since) < now() - FORGOTTEN_AFTER,
        )
    )
