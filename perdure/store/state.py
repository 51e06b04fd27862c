"""The `state` that a run's contract has committed."""

from sqlmodel import Session

from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.store import runs, schedules


def before(db: Session, run_id: str, name: str) -> JsonObject:
    """The committed value and its writer. Empty if no run has set it."""
    run = runs.get(db, RunId(run_id))
    stored = schedules.contract_state(db, run.principal, run.contract)
    if name not in stored.state:
        return {}
    return {"value": stored.state[name], "writer": stored.writers.get(name)}


def take_back(db: Session, run_id: str, name: str, earlier: JsonObject) -> bool:
    """Restores the earlier value, if this run committed the current one. Returns whether it did."""
    run = runs.lock(db, RunId(run_id))
    schedules.lock(db, run.principal, run.contract)
    stored = schedules.contract_state(db, run.principal, run.contract)
    if stored.writers.get(name) != run.id:
        return False
    others = {key: value for key, value in stored.state.items() if key != name}
    stored.state = others | ({name: earlier["value"]} if earlier else {})
    stored.writers = stored.writers | {name: earlier.get("writer")}
    return True
