"""What a run is given from earlier runs, and what it leaves for the next. Never a transcript."""

import json
from collections.abc import Container, Sequence

from sqlmodel import Session, and_, col

from perdure.contracts.model import Contract, ContractSource, Source
from perdure.contracts.templates import references, strings
from perdure.core.ids import RunId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState, RunCause, Verdict
from perdure.schedules import results
from perdure.sources.base import SourceHistory
from perdure.sources.difference import difference
from perdure.sources.reader import value_of
from perdure.store import effects, runs, schedules
from perdure.store.tables import (
    ContractStateRow,
    ContractVersionRow,
    RunRow,
    ScheduleRow,
    SourceSnapshotRow,
)
from perdure.tools.state import SET_STATE

DIFFERENCE = "difference"

_NO_DIFFERENCE = "It has not changed."
_VERDICTS_SHOWN = 3
_SPARE_SOURCES = 20
_SPARE_INPUTS = 20


def state_of(stored: ContractStateRow, contract: Contract) -> JsonObject:
    return {name: stored.state.get(name, start) for name, start in contract.state.items()}


def recall(db: Session, run_id: RunId, source: Source) -> SourceHistory:
    run = runs.get(db, run_id)
    known = schedules.contract_state(db, run.principal, run.contract).sources.get(
        _key(run, source), {}
    )
    result = None
    if isinstance(source, ContractSource):
        result = results.latest(db, run.principal, source.contract)
    return SourceHistory(known.get("memory", {}), result, known.get("fingerprint"))


def change(db: Session, source: Source, snapshot: SourceSnapshotRow) -> JsonObject:
    """What to add to a snapshot's `data`: how it differs from what the last successful run read."""
    run = runs.get(db, snapshot.run_id)
    known = schedules.contract_state(db, run.principal, run.contract).sources.get(_key(run, source))
    if not (known and (read_by := known.get("read_by", {}).get(_inputs(run)))):
        return {}
    if snapshot.fingerprint == known["by_inputs"].get(_inputs(run)):
        return {DIFFERENCE: _NO_DIFFERENCE}
    earlier = db.get(SourceSnapshotRow, tuple(read_by))
    return {DIFFERENCE: difference(value_of(earlier), value_of(snapshot))} if earlier else {}


def nothing_changed(
    db: Session, run: RunRow, read: Sequence[tuple[Source, SourceSnapshotRow]]
) -> bool:
    """Whether the sources are unchanged since the last successful run with these inputs.

    That run may be of any version of the contract. But a manual run of an edited contract always
    goes ahead, since it is the proof run for the edit.
    """
    stored = schedules.contract_state(db, run.principal, run.contract)
    job = _job(db, run)

    def is_same(source: Source, snapshot: SourceSnapshotRow) -> bool:
        known = stored.sources.get(_key(run, source))
        if known is None or (run.cause is RunCause.MANUAL and known.get("job") != job):
            return False
        seen = known.get("by_inputs", {}).get(_inputs(run), known.get("fingerprint"))
        return snapshot.fingerprint in (None, seen)

    return not stored.redo and all(is_same(*pair) for pair in read)


def repeats_last_alert(db: Session, run: RunRow, contract: Contract) -> bool:
    """Whether this is the proof run of an applied watcher's edit, on what it has already seen."""
    is_watcher = contract.trigger.when == "changed" and not contract.for_each
    if not is_watcher or run.cause is not RunCause.MANUAL or run.dry_run:
        return False
    schedule = db.get(ScheduleRow, (run.principal, run.contract))
    stored = schedules.contract_state(db, run.principal, run.contract)
    if schedule is None or schedule.deleted or stored.redo:
        return False

    def was_seen(source: Source, snapshot: SourceSnapshotRow) -> bool:
        known = stored.sources.get(_key(run, source))
        if known is None:
            return False
        by_inputs = known.get("by_inputs", {_inputs(run): known.get("fingerprint")})
        return _inputs(run) in by_inputs and snapshot.fingerprint in (None, by_inputs[_inputs(run)])

    return all(map(was_seen, contract.sources, runs.snapshots(db, run.id)))


def earlier_try(db: Session, run: RunRow) -> RunRow | None:
    """For the run of an item, the run that had this item before."""
    earlier = (run.item or {}).get("earlier_run")
    return db.get(RunRow, earlier) if earlier else None


def for_the_brief(db: Session, run: RunRow, contract: Contract) -> dict[str, str]:
    """Labelled texts for a run's brief: the state, the last failure and the latest verdicts."""
    stored = schedules.contract_state(db, run.principal, run.contract)
    texts = {}
    if contract.state:
        texts["state, from the last successful run"] = json.dumps(
            state_of(stored, contract), ensure_ascii=False
        )
    if run.item:
        if (before := earlier_try(db, run)) and before.failure_layer:
            texts["why the last run for this item failed"] = (before.reason or "")[:2000]
    elif stored.last_failure:
        texts["why the last run failed"] = stored.last_failure
    judged = and_(
        RunRow.principal == run.principal,
        RunRow.contract == run.contract,
        runs.is_real() | (col(RunRow.cause) == RunCause.ITEM),
        col(RunRow.verdict).in_([Verdict.ACCEPTED, Verdict.REJECTED]),
    )
    if verdicts := schedules.latest_verdicts(db, judged, _VERDICTS_SHOWN):
        texts["the reader's latest verdicts, newest first"] = "\n".join(
            f"The result of {each.created_at:%Y-%m-%d} was {each.verdict}"
            + (f": {each.verdict_why}" if each.verdict_why else ".")
            for each in verdicts
        )
    return texts


def commit(db: Session, run: RunRow, contract: Contract, stored: ContractStateRow) -> None:
    """Saves a successful run's state and source fingerprints, after its staged effects are done."""
    commit_state(db, run, stored)
    positions = set(range(len(contract.sources)))
    if contract.for_each:  # The list was saved when its items were queued.
        positions.remove(contract.item_source)
    commit_sources(db, run, contract, stored, positions)


def commit_state(db: Session, run: RunRow, stored: ContractStateRow) -> None:
    calls = effects.of_run(db, run.id, EffectState.DONE, role=EffectRole.CALL)
    values = {e.arguments["name"]: e.arguments["value"] for e in calls if e.tool == SET_STATE}
    stored.state = stored.state | values
    stored.writers = stored.writers | dict.fromkeys(values, run.id)


def commit_sources(
    db: Session,
    run: RunRow,
    contract: Contract,
    stored: ContractStateRow,
    positions: Container[int],
) -> None:
    """Saves what the sources at these positions remember."""
    # Earlier entries are kept, so that a manual run with other inputs does not erase what the
    # scheduled runs remember.
    sources, job = dict(stored.sources), _job(db, run)
    for source, snapshot in zip(contract.sources, runs.snapshots(db, run.id), strict=True):
        if snapshot.position not in positions:
            continue
        earlier = sources.pop(key := _key(run, source), {})
        others = [each for each in earlier.get("by_inputs", {}).items() if each[0] != _inputs(run)]
        by_inputs = dict(others[-_SPARE_INPUTS:]) | {_inputs(run): snapshot.fingerprint}
        read_by = earlier.get("read_by", {}) | {_inputs(run): [run.id, snapshot.position]}
        read = {
            "read_by": {inputs: place for inputs, place in read_by.items() if inputs in by_inputs},
            "fingerprint": snapshot.fingerprint,
            "by_inputs": by_inputs,
            "memory": snapshot.memory,
        }
        sources[key] = (earlier if snapshot.error else read) | {"job": job}
    stored.sources = dict(list(sources.items())[-len(contract.sources) - _SPARE_SOURCES :])
    stored.redo = False


def _job(db: Session, run: RunRow) -> str:
    behaviour = db.get_one(ContractVersionRow, run.version_id).behaviour
    return derived_id(behaviour, run.model, json.dumps(run.inputs, sort_keys=True))


def _inputs(run: RunRow) -> str:
    return derived_id(json.dumps(run.inputs, sort_keys=True))


def _key(run: RunRow, source: Source) -> str:
    """Identifies a source by its address, so that its position in the list does not matter."""
    kind = source.kind
    address = getattr(source, kind)
    # A feed's seen entries do not depend on what is selected from them.
    keys = {"options", "arguments", "account", "search", "unread", "start"}
    keys |= set() if kind in ("feed", "mail") else {"select"}
    stated = {k: v for k, v in source.model_dump(mode="json", include=keys).items() if v}
    details = [json.dumps(stated, sort_keys=True)] if stated else []
    used = (found for _, text in strings([address, stated]) for found in references(text))
    inputs = [run.inputs.get(found.name) for found in used if found.namespace == "input"]
    return derived_id(kind, address, json.dumps(inputs, sort_keys=True), *details)
