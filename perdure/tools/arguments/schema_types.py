"""The types that a JSON Schema allows at one place, with `$ref`, `allOf` and `anyOf` resolved.

Other keywords, such as `minimum` and `not`, are ignored. So a shape allows all that is valid.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from perdure.contracts.params import JSON_TYPE_OF
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject, ToolSpec

_TYPES: dict[type, str] = {**JSON_TYPE_OF, type(None): "null"}
_MOST_STEPS = 50_000
_LONGEST_DESCRIPTION = 400


class TooComplex(Exception):
    """The schema or the value takes more steps than a call is given."""


@dataclass(frozen=True)
class Shape:
    """One alternative of a schema."""

    nodes: tuple[JsonObject, ...] = ()
    """The schemas that must all hold."""

    def has_type(self, kind: str) -> bool:
        names = ("integer", "number") if kind == "integer" else (kind,)
        return all(
            any(name in _listed(node["type"]) for name in names)
            for node in self.nodes
            if "type" in node
        )

    def allows(self, value: Any) -> bool:
        """Whether the value's type fits.

        The contents of a list or an object count only for an `enum`.
        """
        is_whole = isinstance(value, float) and value.is_integer()
        return self.has_type("integer" if is_whole else _TYPES.get(type(value), "")) and all(
            any(value == each and (type(value) is bool) == (type(each) is bool) for each in enum)
            for enum in self.enums
        )

    @property
    def enums(self) -> list[list[Any]]:
        return [[node["const"]] for node in self.nodes if "const" in node] + self._all("enum", list)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self._all("properties", dict) for name in each))

    @property
    def required(self) -> list[str]:
        return [name for each in self._all("required", list) for name in each]

    def of_property(self, name: str) -> list[Any]:
        return [
            node["properties"][name]
            if name in node.get("properties", ())
            else "patternProperties" in node or node.get("additionalProperties", True)
            for node in self.nodes
        ]

    def of_item(self, index: int) -> list[Any]:
        return [
            node["prefixItems"][index]
            if index < len(node.get("prefixItems", ()))
            else node.get("items", True)
            for node in self.nodes
        ]

    def _all(self, key: str, kind: type) -> list[Any]:
        return [node[key] for node in self.nodes if isinstance(node.get(key), kind)]


class Shapes:
    """Resolves the parts of one schema, within a limit on the steps for all of them together."""

    def __init__(self, root: JsonObject) -> None:
        self._root, self._steps = root, 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise TooComplex

    def of(self, schemas: Sequence[Any], refs: tuple[str, ...] = ()) -> list[Shape]:
        """Returns the alternatives under which all of the schemas hold."""
        shapes = [Shape()]
        for schema in schemas:
            shapes = self._both(shapes, self._of_one(schema, refs))
        return shapes

    def describe(self, shapes: list[Shape], depth: int = 3) -> str:
        """Describes the shapes briefly, as in `list of {text: string, done?: boolean}`."""
        words = dict.fromkeys(self._describe(shape, depth) for shape in shapes)
        return one_line(" or ".join(filter(None, words)), _LONGEST_DESCRIPTION)

    def _of_one(self, node: Any, refs: tuple[str, ...]) -> list[Shape]:
        self.spend()
        if not isinstance(node, dict):
            return [] if node is False else [Shape()]
        shapes = [Shape((node,))]
        if isinstance(ref := node.get("$ref"), str) and ref not in refs:
            shapes = self._both(shapes, self._of_one(target(ref, self._root), (*refs, ref)))
        if "allOf" in node:
            shapes = self._both(shapes, self.of(node["allOf"], refs))
        for key in ("anyOf", "oneOf"):
            if key in node:
                choices = [shape for each in node[key] for shape in self._of_one(each, refs)]
                shapes = self._both(shapes, choices)
        return [*shapes, Shape(({"type": "null"},))] if node.get("nullable") is True else shapes

    def _both(self, first: list[Shape], second: list[Shape]) -> list[Shape]:
        shapes = []
        for one in first:
            for other in second:
                self.spend(len(nodes := one.nodes + other.nodes))
                shapes.append(Shape(nodes))
        return shapes

    def _describe(self, shape: Shape, depth: int) -> str:
        if shape.enums:
            return " or ".join(json.dumps(each, ensure_ascii=False) for each in shape.enums[0])
        kinds = [kind for kind in _TYPES.values() if shape.has_type(kind)]
        if len(kinds) == len(_TYPES):
            return "any value"
        if "number" in kinds:
            kinds.remove("integer")
        words = {"array": "list", "boolean": "true or false"}
        if depth and "array" in kinds:
            items = self.describe(self.of(shape.of_item(0)), depth - 1)
            if items != "any value" and not any("prefixItems" in node for node in shape.nodes):
                words["array"] = f"list of {items}"
        if depth and "object" in kinds and shape.names:
            fields = (
                f"{name}{'?' * (name not in shape.required)}: "
                + self.describe(self.of(shape.of_property(name)), depth - 1)
                for name in shape.names
            )
            words["object"] = f"{{{', '.join(fields)}}}"
        return " or ".join(words.get(kind, kind) for kind in kinds)


def usage(spec: ToolSpec) -> str:
    """Returns a sentence that lists each argument with its type, to end an error message."""
    shapes, required = Shapes(spec.parameters), spec.parameters.get("required", ())
    arguments = []
    for name, schema in spec.parameters.get("properties", {}).items():
        try:
            kind = shapes.describe(shapes.of([schema]))
        except (TooComplex, RecursionError):
            kind = "see its schema"
        arguments.append(f"{name} ({kind})" if name in required else f"{name} (optional, {kind})")
    return f"{spec.name} takes: {', '.join(arguments) or 'no arguments'}."


def target(ref: str, root: JsonObject) -> Any:
    """Returns what a `$ref` points to, or None if that is not in this schema."""
    start, *steps = unquote(ref).split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
