"""Whether an action's undo is to be sent, given what was there before and what is there now.

`values` are those of placeholders, with `before`, `result` and `now` among them.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from perdure.contracts import selectors
from perdure.contracts.actions import Action, HttpCall
from perdure.contracts.templates import (
    Reference,
    TemplateError,
    Values,
    as_text,
    render_json,
    split,
)
from perdure.core.labels import one_line
from perdure.tools.actions.declared import LARGEST_RECEIPT, as_tool_error, fits_receipt, used
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.sensitive.inventory import run_masker


def looks_at(action: Action, name: str) -> bool:
    """Whether the decision needs `now`, or `result`."""
    conditions = filter(None, (action.skip_undo_if, action.undo_only_if))
    if any(name in selectors.fields_in(each) for each in conditions):
        return True
    return name == "now" and bool(_restored(action))


def may_repeat(action: Action) -> bool:
    """Whether an undo that was cut off can be sent again, as one that sets fields can."""
    if not isinstance(undo := action.undo, HttpCall):
        return False
    sets_fields = undo.method == "patch" and isinstance(undo.json, dict)
    return undo.method in ("delete", "put") or (sets_fields and looks_at(action, "now"))


def require_storable(action: Action, before: Any, tool_env: ToolEnvironment) -> None:
    """Raises ToolError unless the ledger can keep what the undo and the check will need."""
    if not fits_receipt(before):
        raise ToolError(f"Its answer is over {LARGEST_RECEIPT:,} characters. Add a `select`.")
    mask = run_masker(tool_env).data
    for reference in (found for call in action.calls.values() for found in used(call, "before")):
        with as_tool_error():
            value = reference.resolve({"before": before})
        if mask(value) != value:
            raise ToolError(f"`{reference}` holds a secret, which is never stored.")


def is_needed(action: Action, values: Values) -> bool:
    """False if there is nothing to undo. Raises ToolError if the undo would wipe a later change."""
    data = {name: values.get(name) for name in ("before", "result", "now")}

    def holds(condition: str) -> bool:
        return bool(selectors.select_json(condition, data, values))

    if action.skip_undo_if and holds(action.skip_undo_if):
        return False
    if action.undo_only_if and not holds(action.undo_only_if):
        raise ToolError(
            f"Not undone, because it has changed since (`{action.undo_only_if}` is false)."
        )
    for reference in _restored(action) if data["now"] is not None else ():
        written, now = list(_written(action, reference, values)), _now(reference, values)
        if written and as_text(now) not in map(as_text, [*written, reference.resolve(values)]):
            name = ".".join(reference.path) or "It"
            raise ToolError(
                f"Not undone, because it has changed since: {name} is now "
                f"{one_line(as_text(now), 200)}"
            )
    return True


def _restored(action: Action) -> list[Reference]:
    """The old values that the undo puts back, unless the contract has its own comparison."""
    has_own = action.undo_only_if or action.before_undo
    return used(action.undo, "before") if action.before and not has_own else []


def _written(action: Action, old: Reference, values: Values) -> Iterator[Any]:
    """What the call left in the place of an old value, as its result and its request show that."""
    select = (action.before and action.before.select) or "@"
    with suppress(TemplateError, selectors.SelectError):
        result = selectors.select_json(select, values["result"], values)
        left = Reference("result", old.path).resolve({"result": result})
        # A result such as `{"ok": true}` says nothing of the thing itself.
        if result is not None and _is_like(result, values["now"]):
            yield left
    do, undo = action.do, action.undo
    # A POST may add to what is there, where these two replace it.
    if isinstance(do, HttpCall) and isinstance(undo, HttpCall) and do.method in ("put", "patch"):
        for template in _in_place_of(old, undo.json or undo.form, do.json or do.form):
            with suppress(TemplateError):  # It holds a secret.
                yield render_json(template, values)


def _is_like(result: Any, now: Any) -> bool:
    if isinstance(result, dict) and isinstance(now, dict):
        return len(result.keys() & now.keys()) > len(now) / 2
    return type(result) is type(now)


def _in_place_of(old: Reference, undo: Any, do: Any) -> Iterator[Any]:
    if isinstance(undo, str) and split(undo, ["before"]) == [old]:
        yield do
    elif isinstance(undo, dict) and isinstance(do, dict):
        for key in undo.keys() & do.keys():
            yield from _in_place_of(old, undo[key], do[key])


def _now(old: Reference, values: Values) -> Any:
    try:
        return Reference("now", old.path).resolve(values)
    except TemplateError:
        return None
