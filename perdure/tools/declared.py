"""What actions and Python functions share: the tools that a contract's author declares."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from perdure.contracts.templates import TemplateError, references, render, strings
from perdure.tools.base import Call, EffectClass, ToolError, Traits, Undo

LARGEST_RECEIPT = 256_000
"""Characters of JSON that the ledger keeps for an undo."""


def declared_traits(
    *,
    read_only: bool,
    idempotent: bool,
    has_check: bool,
    has_undo: bool,
    undo_may_repeat: bool = False,
    key_lifetime: timedelta,
    once_for: timedelta | None,
) -> Traits:
    if read_only:
        return Traits(EffectClass.READ)
    unkeyed = EffectClass.CHECKABLE if has_check else EffectClass.OPAQUE
    return Traits(
        EffectClass.KEYED if idempotent else unkeyed,
        undo=Undo.DECLARED if has_undo else Undo.NONE,
        undo_class=EffectClass.KEYED if idempotent or undo_may_repeat else unkeyed,
        key_lifetime=key_lifetime.total_seconds(),
        once_for=None if once_for is None else once_for.total_seconds(),
    )


def public_values(call: Call) -> dict[str, Any]:
    """What placeholders may refer to, but for secrets and the result."""
    place = call.place
    return {"param": call.arguments, "input": place.inputs, "run": place.run_id, "key": call.key}


def business_key(template: str | None, call: Call) -> str | None:
    """None if it comes out empty, or all calls that lack a value would count as one."""
    with as_tool_error():
        return render(template or "", public_values(call)) or None


def missing_result(undo: Any, receipt: Any) -> str | None:
    """A `{result…}` placeholder in these templates for which the receipt has no value."""
    for _, text in strings(undo):
        for reference in (each for each in references(text) if each.namespace == "result"):
            try:
                reference.resolve({} if receipt is None else {"result": receipt})
            except TemplateError:
                return str(reference)
    return None


def fits_receipt(value: Any) -> bool:
    try:
        return len(json.dumps(value, ensure_ascii=False, allow_nan=False)) <= LARGEST_RECEIPT
    except (ValueError, RecursionError):
        return False


@contextmanager
def as_tool_error(kind: type[ToolError] = ToolError) -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise kind(str(error)) from None
