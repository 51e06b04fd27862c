"""Turns a source's value into items with keys."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from perdure.contracts.for_each import MOST_ITEMS, ForEach
from perdure.contracts.templates import Reference, TemplateError
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import derived_id
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject

_LONGEST_KEY_SHOWN = 100
_MOST_FIELDS_NAMED = 12


class Listing(NamedTuple):
    items: dict[str, JsonObject]
    """By the digest of its key: each item's `value`, and its `key` as it is shown."""
    repeats: int
    """How many entries were left out, because an earlier one that differs has their key."""
    keyless: int
    """How many were left out, because they have no key."""


def parse(for_each: ForEach, value: Any, *, only_new: bool = False) -> Listing:
    """Raises RunFailure if the value is no list, or if none of its items has a key.

    With `only_new` the list may be one stranger's entry, which a failure would have read again for
    ever. It then fails only if the key names no field.
    """
    name = f"The source `{for_each.source}`"
    if isinstance(value, str) and not value.strip():
        value = []
    if isinstance(value, dict):
        fix = f"Add a `select` that picks the list. {_fields(value)}"
        raise RunFailure(Layer.SOURCE, f"{name} is an object, and `for_each` needs a list. {fix}")
    if not isinstance(value, list):
        cause = f"{name} is not a JSON list, which `for_each` needs."
        raise RunFailure(Layer.SOURCE, f"{cause} It starts: {one_line(str(value))}")
    if len(value) > MOST_ITEMS:
        cause = f"{name} has {len(value):,} items, and `for_each` takes up to {MOST_ITEMS:,}."
        raise RunFailure(Layer.SOURCE, f"{cause} Narrow it with `select`.")
    items: dict[str, JsonObject] = {}
    repeats, keyless, has_field = 0, 0, False
    for each in value:
        key = None
        with suppress(TemplateError):
            key, has_field = _key(each, for_each.key), True
        if key is None:
            keyless += 1
            continue
        shown = one_line(key, _LONGEST_KEY_SHOWN)
        first = items.setdefault(derived_id(ascii(key)), {"key": shown, "value": each})
        repeats += first["value"] != each
    if value and not items and not (only_new and has_field):
        what = f"has no `{for_each.key}` that is text or a number" if for_each.key else "is empty"
        fix = "Change `for_each.key`, or leave such items out with `select`."
        cause = f"Each item of the source `{for_each.source}` {what}."
        raise RunFailure(Layer.SOURCE, f"{cause} {fix} {_fields(value[0])}".strip())
    return Listing(items, repeats, keyless)


def _key(item: Any, path: str | None) -> str | None:
    """The key as text, so that `1`, `1.0` and `"1"` are one item. Raises TemplateError."""
    key = Reference("item", tuple(path.split(".") if path else ())).resolve({"item": item})
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    if key is None or key == "" or (path and isinstance(key, bool | dict | list)):
        return None
    return key if isinstance(key, str) else json.dumps(key, sort_keys=True, ensure_ascii=False)


def _fields(value: Any) -> str:
    if not (isinstance(value, dict) and value):
        return ""
    names = [f"`{one_line(name)}`" for name in list(value)[:_MOST_FIELDS_NAMED]]
    return f"It has {', '.join(names)}{', …' * (len(names) < len(value))}."
