"""Describes what the ledger says was done, for a model or a person. No model writes this text."""

from collections.abc import Iterable, Sequence

from perdure.core.ids import EffectId
from perdure.core.labels import call_label, distinct_labels, one_line
from perdure.core.states import EffectRole, EffectState
from perdure.effects import ledger
from perdure.store.tables import EffectRow


def labels(of_run: Sequence[EffectRow]) -> dict[EffectId, str]:
    """A label for each effect. No two calls get the same one, and an undo gets its call's."""
    calls = [effect for effect in of_run if effect.role is EffectRole.CALL]
    distinct = distinct_labels([(effect.tool, effect.arguments) for effect in calls])
    others = {
        e.id: call_label(e.tool, e.arguments) for e in of_run if e.role is not EffectRole.CALL
    }
    named = {effect.id: label for effect, label in zip(calls, distinct, strict=True)}
    return others | named | {e.id: named[e.undoes] for e in of_run if e.undoes in named}


def of_remaining_effects(effects: Iterable[EffectRow]) -> list[str]:
    """A line for each effect that has happened, may have happened or is staged."""
    named = labels(listed := list(effects))
    return [
        receipt(effect, named[effect.id])
        for effect in listed
        if ledger.needs_undo(effect)
        or effect.state.is_unsettled
        or effect.state is EffectState.STAGED
    ]


def receipt(effect: EffectRow, label: str | None = None) -> str:
    label = label or call_label(effect.tool, effect.arguments)
    state = "done, with an error" if effect.is_error and effect.state.stands else effect.state
    detail = effect.reason or effect.result
    return f"- {label}: {state}" + (f" ({one_line(detail, 120)})" if detail else "")
