"""What a run is given from earlier runs, and what it leaves for the next. Never a transcript."""

import json
from collections.abc import Sequence

from sqlmodel import Session, and_, col

from perdure.contracts.model import Contract, ContractSource, Source
from perdure.contracts.templates import references
from perdure.core.ids import RunId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState, RunCause, Verdict
from perdure.schedules import results
from perdure.sources.base import SourceHistory
from perdure.store import effects, runs, schedules
from perdure.store.tables import ContractStateRow, ContractVersionRow, RunRow, SourceSnapshotRow
from perdure.tools.state import SET_STATE

_VERDICTS_SHOWN = 3
_SPARE_SOURCES = 20
_SPARE_INPUTS = 20


def state_of(standing: ContractStateRow, contract: Contract) -> JsonObject:
    return {name: standing.state.get(name, start) for name, start in contract.state.items()}


def recall(db: Session, run_id: RunId, source: Source) -> SourceHistory:
    run = runs.get(db, run_id)
    known = schedules.standing(db, run.principal, run.contract).sources.get(_key(run, source), {})
    result = None
    if isinstance(source, ContractSource):
        result = results.latest(db, run.principal, source.contract)
    return SourceHistory(known.get("memory", {}), result)


def nothing_changed(
    db: Session, run: RunRow, read: Sequence[tuple[Source, SourceSnapshotRow]]
) -> bool:
    """Since the last successful run with these inputs, of whichever version of the contract.

    A run by hand of an edited contract goes ahead all the same, since it is the edit's proof.
    """
    standing = schedules.standing(db, run.principal, run.contract)
    job = _job(db, run)

    def is_same(source: Source, snapshot: SourceSnapshotRow) -> bool:
        known = standing.sources.get(_key(run, source))
        if known is None or (run.cause is RunCause.MANUAL and known.get("job") != job):
            return False
        seen = known.get("by_inputs", {}).get(_inputs(run), known.get("fingerprint"))
        return snapshot.fingerprint in (None, seen)

    return not standing.redo and all(is_same(*pair) for pair in read)


def for_the_brief(db: Session, run: RunRow, contract: Contract) -> dict[str, str]:
    """Texts by label: the state, the last run's failure, and the reader's latest verdicts."""
    standing = schedules.standing(db, run.principal, run.contract)
    told = {}
    if contract.state:
        told["state, from the last successful run"] = json.dumps(
            state_of(standing, contract), ensure_ascii=False
        )
    if standing.last_failure:
        told["why the last run failed"] = standing.last_failure
    judged = and_(
        schedules.real_runs(run.principal, run.contract),
        col(RunRow.verdict).in_([Verdict.ACCEPTED, Verdict.REJECTED]),
    )
    if verdicts := schedules.latest_verdicts(db, judged, _VERDICTS_SHOWN):
        told["the reader's latest verdicts, newest first"] = "\n".join(
            f"The result of {each.created_at:%Y-%m-%d} was {each.verdict}"
            + (f": {each.verdict_why}" if each.verdict_why else ".")
            for each in verdicts
        )
    return told


def commit(db: Session, run: RunRow, contract: Contract, standing: ContractStateRow) -> None:
    """Only for a run that succeeded, after its staged effects are out."""
    calls = effects.of_run(db, run.id, EffectState.DONE, role=EffectRole.CALL)
    values = {e.arguments["name"]: e.arguments["value"] for e in calls if e.tool == SET_STATE}
    standing.state = standing.state | values
    standing.writers = standing.writers | dict.fromkeys(values, run.id)
    # Added to, because a run by hand with other inputs must not cost the schedule its memory.
    sources, job = dict(standing.sources), _job(db, run)
    for source, snapshot in zip(contract.sources, runs.snapshots(db, run.id), strict=True):
        earlier = sources.pop(key := _key(run, source), {})
        others = [each for each in earlier.get("by_inputs", {}).items() if each[0] != _inputs(run)]
        by_inputs = dict(others[-_SPARE_INPUTS:]) | {_inputs(run): snapshot.fingerprint}
        read = {
            "fingerprint": snapshot.fingerprint,
            "by_inputs": by_inputs,
            "memory": snapshot.memory,
        }
        sources[key] = (earlier if snapshot.error else read) | {"job": job}
    standing.sources = dict(list(sources.items())[-len(contract.sources) - _SPARE_SOURCES :])
    standing.redo = False


def _job(db: Session, run: RunRow) -> str:
    behaviour = db.get_one(ContractVersionRow, run.version_id).behaviour
    return derived_id(behaviour, run.model, json.dumps(run.inputs, sort_keys=True))


def _inputs(run: RunRow) -> str:
    return derived_id(json.dumps(run.inputs, sort_keys=True))


def _key(run: RunRow, source: Source) -> str:
    """Holds while the source names the same place, wherever it stands in the list."""
    kind = type(source).__name__.removesuffix("Source").lower()
    address = getattr(source, kind)
    inputs = [run.inputs.get(r.name) for r in references(address) if r.namespace == "input"]
    return derived_id(kind, address, json.dumps(inputs, sort_keys=True))
