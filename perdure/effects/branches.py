"""The ledger's row for the branch that a run in a worktree leaves."""

from sqlmodel import Session

from perdure.core.ids import EffectId, RunId, derived_id
from perdure.store import effects
from perdure.store.tables import EffectRow


def effect_id(run_id: RunId) -> EffectId:
    return EffectId(derived_id(run_id, "branch"))


def effect_of(db: Session, run_id: RunId) -> EffectRow | None:
    return effects.get(db, effect_id(run_id))


def name_of(db: Session, run_id: RunId) -> str | None:
    """None if the run left no branch, or that has been undone."""
    effect = effect_of(db, run_id)
    return effect.arguments["name"] if effect and effect.state.stands else None
