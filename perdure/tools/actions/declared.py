"""What actions and Python functions share: the tools that a contract's author declares."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from perdure.contracts.selectors import SelectError
from perdure.contracts.templates import Reference, TemplateError, references, render, strings
from perdure.core.fields import Section
from perdure.core.ids import short
from perdure.core.messages import JsonObject
from perdure.tools.base import EffectClass, Invocation, ToolError, ToolTraits, UndoKind

LARGEST_RECEIPT = 256_000
"""The most characters of JSON that the ledger keeps for an undo."""


def declared_traits(
    *,
    read_only: bool,
    idempotent: bool,
    has_check: bool,
    has_undo: bool,
    undo_may_repeat: bool = False,
    key_lifetime: timedelta,
    once_for: timedelta | None,
) -> ToolTraits:
    if read_only:
        return ToolTraits(EffectClass.READ)
    unkeyed = EffectClass.CHECKABLE if has_check else EffectClass.OPAQUE
    return ToolTraits(
        EffectClass.KEYED if idempotent else unkeyed,
        undo=UndoKind.DECLARED if has_undo else UndoKind.NONE,
        undo_class=EffectClass.KEYED if idempotent or undo_may_repeat else unkeyed,
        key_lifetime=key_lifetime.total_seconds(),
        once_for=None if once_for is None else once_for.total_seconds(),
    )


def public_values(call: Invocation) -> dict[str, Any]:
    """Returns the values that placeholders may refer to, except for secrets and the result."""
    tool_env = call.tool_env
    return {
        "param": call.arguments,
        "input": tool_env.inputs,
        "run": tool_env.run_id,
        "key": call.key,
        **tool_env.item_values,
    }


def business_key(template: str | None, call: Invocation) -> str | None:
    """Renders a `once_per` template.

    An empty key becomes None, or all calls that lack a value would count as the same call.
    """
    with as_tool_error():
        return render(template or "", public_values(call)) or None


def used(templates: Section | None, namespace: str) -> list[Reference]:
    """Returns the placeholders of one namespace in a call."""
    texts = strings(templates.model_dump() if templates else None)
    found = (each for _, text in texts for each in references(text, [namespace]))
    return [each for each in found if each.namespace == namespace]


def missing_result(undo: Any, receipt: Any) -> str | None:
    """Returns a `{result…}` placeholder of the undo for which the receipt has no value."""
    for _, text in strings(undo):
        for reference in (each for each in references(text) if each.namespace == "result"):
            try:
                reference.resolve({} if receipt is None else {"result": receipt})
            except TemplateError:
                return str(reference)
    return None


def how_to_give_result(effect_id: str | None) -> str:
    command = f"perdure effects resolve {short(effect_id or 'ID')} --happened --result JSON"
    return f"Undo it by hand, or give the result with `{command}`."


def fits_receipt(value: Any) -> bool:
    try:
        return len(json.dumps(value, ensure_ascii=False, allow_nan=False)) <= LARGEST_RECEIPT
    except (TypeError, ValueError, RecursionError):
        return False


def receipt_of(result: Any, needs: list[Reference]) -> Any:
    """Returns the result. If it is too large, only the parts that `needs` refer to are kept."""
    if fits_receipt(result):
        return result
    kept: JsonObject = {}
    for reference in sorted(needs, key=lambda found: -len(found.path)):
        with suppress(TemplateError):
            value = reference.resolve({"result": result})
            *parents, last = reference.namespace, *reference.path
            branch = kept
            for step in parents:
                branch = branch.setdefault(step, {})
            branch[last] = value
    return kept.get("result") if fits_receipt(kept) else None


@contextmanager
def as_tool_error(kind: type[ToolError] = ToolError) -> Iterator[None]:
    try:
        yield
    except (TemplateError, SelectError) as error:
        raise kind(str(error)) from None
