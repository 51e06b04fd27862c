"""Makes a server's JSON Schema one that every provider takes, and checks arguments against it.

One schema that a provider refuses fails the whole request, and so every turn of the conversation.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.tools.arguments.schema_types import target

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_CHOICES = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")
_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    "uniqueItems": (bool,),
    "enum": (list,),
}
_MOST_PROBLEMS = 5


def portable(schema: JsonObject) -> JsonObject:
    """Returns an object schema that has only well-formed keywords of draft 2020-12.

    It has no `anyOf`, `oneOf` or `allOf` at the top. What is left out only loosens it, and the
    server still checks the rest.
    """
    top = _cleaned(schema, schema)
    kept = {key: top[key] for key in _DEFINITIONS if key in top}
    properties: JsonObject = {}
    required: list[str] = []
    for part, holds in (parts := list(_parts(top, schema, set(), holds=True))):
        for name, each in part.get("properties", {}).items():
            earlier = properties.get(name, each)
            properties[name] = each if earlier == each else {"anyOf": [earlier, each]}
        required += part.get("required", ()) if holds else ()
    if needed := [name for name in dict.fromkeys(required) if name in properties]:
        kept["required"] = needed
    if len(parts) == 1 and "additionalProperties" in top:
        kept["additionalProperties"] = top["additionalProperties"]
    return {"type": "object", "properties": properties, **kept}


def with_plain_names(schema: JsonObject) -> tuple[JsonObject, dict[str, str]]:
    """Renames arguments such as `$filter`, which Anthropic refuses.

    Also returns the reverse mapping.
    """
    names: dict[str, str] = {}
    for name in schema["properties"]:
        plain = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:64] or "_"
        while plain != name and (plain in schema["properties"] or plain in names.values()):
            plain = f"{plain[:56]}_{len(names)}_"
        names[name] = plain
    renamed = schema | {"properties": {names[n]: each for n, each in schema["properties"].items()}}
    if "required" in schema:
        renamed["required"] = [names[name] for name in schema["required"]]
    return renamed, {plain: name for name, plain in names.items() if plain != name}


def takes_null(schema: JsonObject, name: str) -> bool:
    alone = {key: value for key, value in schema.items() if key != "required"}
    return not problems(alone, {name: None})


def problems(schema: JsonObject, arguments: JsonObject) -> list[str]:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # A server's patterns are in another dialect, and one could take for ever.
    lenient = validators.extend(Draft202012Validator, {"pattern": lambda *_: ()})  # type: ignore[no-untyped-call]
    try:
        errors = lenient(schema, registry=Registry()).iter_errors(arguments)
        return [
            f"`{'.'.join(map(str, error.path))}`: " * bool(error.path)
            + f"{one_line(error.message, 300)}."
            for error in islice(errors, _MOST_PROBLEMS)
        ]
    except (Unresolvable, RecursionError):
        return []


def _parts(
    node: JsonObject, root: JsonObject, seen: set[str], *, holds: bool
) -> Iterator[tuple[JsonObject, bool]]:
    """Yields the schemas that describe this one object, each with whether it must hold."""
    yield node, holds
    if (ref := node.get("$ref")) and ref not in seen:
        seen.add(ref)
        yield from _parts(_cleaned(target(ref, root), root), root, seen, holds=holds)
    for key in _CHOICES:
        for choice in node.get(key, ()):
            yield from _parts(choice, root, seen, holds=holds and key == "allOf")


def _cleaned(node: Any, root: JsonObject) -> JsonObject:
    if not isinstance(node, dict):
        return {}
    clean = {
        key: value
        for key, value in node.items()
        if type(value) in _PLAIN.get(key, ()) or key in ("default", "const")
    }
    stated = node.get("type") if isinstance(node.get("type"), list) else [node.get("type")]
    types = [kind for kind in _TYPES if kind in (stated or ())]
    if types and node.get("nullable") is True and "null" not in types:
        types.append("null")
    if types:
        clean["type"] = types if types[1:] else types[0]
    for key in ("properties", *_DEFINITIONS):
        if isinstance(node.get(key), dict):
            clean[key] = {name: _cleaned(each, root) for name, each in node[key].items()}
    for key in _CHOICES:
        if isinstance(node.get(key), list) and node[key]:
            # Choices that were loosened may overlap, which `oneOf` would refuse.
            clean[key.replace("oneOf", "anyOf")] = [_cleaned(each, root) for each in node[key]]
    if isinstance(required := node.get("required"), list):
        clean["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
    if "additionalProperties" in node and "patternProperties" not in node:
        more = node["additionalProperties"]
        clean["additionalProperties"] = more if isinstance(more, bool) else _cleaned(more, root)
    if "array" in types or "items" in node:
        clean["items"] = _items(node, root)
    if isinstance(ref := node.get("$ref"), str) and isinstance(target(ref, root), dict):
        clean["$ref"] = ref
    return clean


def _items(node: JsonObject, root: JsonObject) -> JsonObject:
    """Returns one schema for an array's items.

    OpenAI refuses an array that has no `items`, or a list of them.
    """
    items = node.get("items")
    item_schemas = items if isinstance(items, list) else node.get("prefixItems")
    if not (isinstance(item_schemas, list) and item_schemas):
        return _cleaned(items, root)
    return {
        "anyOf": [_cleaned(each, root) for each in (*item_schemas, items) if isinstance(each, dict)]
        or [{}]
    }
