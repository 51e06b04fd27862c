"""Converts a model's arguments to the types of the tool's schema, where that needs no guess.

Models quote numbers and lists, and a call that was written as XML has only text. A value that the
schema allows as it is never changes.

Text becomes a number, a boolean, a list or an object if it spells one, so `"10"`, `"yes"` and
`"['a']"` are converted, and `"1,234"`, `"007"` and `"a, b"` are refused. 0 and 1 become booleans, a
whole number or a boolean becomes text, and one item becomes a list. An enum ignores case, and null
leaves an optional argument out. A list or an object becomes the text of a JSON or YAML file.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from perdure.core.errors import did_you_mean
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.tools.arguments.json_text import NULLS, value_of
from perdure.tools.arguments.schema_types import Shape, Shapes, TooComplex, usage
from perdure.tools.base import Tool, ToolError

_MOST_PROBLEMS = 10
_DEEPEST = 40
_FILE_NAMES = ("path", "file", "file_path", "filePath", "filename")
_FILE_CONTENTS = ("content", "contents")
_JSON_FILE = re.compile(r"\.(\w*json[c5]?|ipynb|ya?ml)\Z", re.IGNORECASE)

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Converted:
    value: Any
    """The converted value. It is the same object that was given, if nothing had to change."""
    problems: tuple[str, ...] = ()


def parse_model_arguments(tool: Tool, arguments: JsonObject) -> JsonObject:
    """Converts the arguments that a model wrote, and passes them to `Tool.parse`.

    Raises ToolError.
    """
    converted = convert(tool.spec.parameters, arguments)
    if converted.problems:
        raise ToolError(" ".join([*converted.problems[:_MOST_PROBLEMS], usage(tool.spec)]))
    return tool.parse(converted.value)


def convert(schema: JsonObject, arguments: JsonObject) -> Converted:
    """Converts arguments to a schema's types.

    If that takes too many steps, they stay as they are for the tool's own validation.
    """
    try:
        return _Converter(schema).arguments(arguments)
    except (TooComplex, RecursionError):
        return Converted(arguments)


class _Converter:
    def __init__(self, schema: JsonObject) -> None:
        self._shapes = Shapes(schema)
        self._top = self._shapes.of([schema])

    def arguments(self, given: JsonObject) -> Converted:
        if len(self._top) == 1:
            given = self._with_json_file(self._top[0], self._as_only_argument(self._top[0], given))
        return self._read(self._top, given, ())

    def _as_only_argument(self, top: Shape, given: JsonObject) -> JsonObject:
        """Wraps the fields that a model gave at the top level into the tool's only argument.

        They may be the fields of that argument, or of one item of it.
        """
        if len(top.names) != 1 or top.required != top.names or top.names[0] in given or not given:
            return given
        inner = self._shapes.of(top.of_property(top.names[0]))
        inner += [item for each in inner for item in self._shapes.of(each.of_item(0))]
        is_inner = any(given.keys() <= set(shape.names) for shape in inner)
        return {top.names[0]: given} if is_inner else given

    def _with_json_file(self, top: Shape, given: JsonObject) -> JsonObject:
        """Serialises structured content that a model gave for a JSON or YAML file.

        For any other file, a list could also mean the lines of a text or a command's words.
        """
        if not any(_JSON_FILE.search(str(given.get(name))) for name in _FILE_NAMES):
            return given
        for name in _FILE_CONTENTS:
            shapes = self._shapes.of(top.of_property(name))
            value = given.get(name)
            if isinstance(value, dict | list | float) and not any(s.allows(value) for s in shapes):
                with suppress(ValueError):
                    text = json.dumps(value, ensure_ascii=False, indent=2, allow_nan=False)
                    if any(shape.allows(text) for shape in shapes):
                        return given | {name: f"{text}\n"}
        return given

    def _read(self, shapes: list[Shape], value: Any, at: Location) -> Converted:
        """Converts a value by the first kind of interpretation that fits, if it is unambiguous."""
        if len(at) > _DEEPEST:
            return Converted(value)
        nearest = None
        for readings in self._readings(shapes, value, at):
            fitting = [each for each in readings if not each.problems]
            if any(each.value is value for each in fitting):
                return Converted(value)
            if fitting[1:] and len({json.dumps(each.value) for each in fitting}) > 1:
                nearest = None
                break
            if fitting:
                return fitting[0]
            nearest = nearest or min(readings, key=lambda each: len(each.problems), default=None)
        if nearest:
            return nearest
        shown = one_line(json.dumps(value, ensure_ascii=False), 80)
        wanted = self._shapes.describe(shapes)
        return Converted(value, (f"{_named(at)}: expected {wanted}, got {shown}.",))

    def _readings(self, shapes: list[Shape], value: Any, at: Location) -> Iterator[list[Converted]]:
        """Yields a value's interpretations: as it is, as another type, and as a list of one."""
        self._shapes.spend(len(shapes))
        yield [self._inside(shape, value, at) for shape in shapes if shape.allows(value)]
        others = _other_types(value)
        yield [
            self._inside(shape, _whole(shape, other), at)
            for shape in shapes
            for other in (*others, *_same_but_for_case(shape, value))
            if shape.allows(other)
        ]
        if type(value) in (int, str) and value in (0, 1, "0", "1"):
            truth = bool(int(value))
            yield [Converted(truth) for shape in shapes if shape.allows(truth)]
        # In a list of lists, `[1, 2]` could be one row or two.
        if at and isinstance(at[-1], str) and _may_be_item(value, others):
            lists = (self._inside(shape, [value], at) for shape in shapes if shape.allows([value]))
            yield [each for each in lists if not _may_be_several(each.value[0])]

    def _inside(self, shape: Shape, value: Any, at: Location) -> Converted:
        if isinstance(value, dict):
            return self._object(shape, value, at)
        if not isinstance(value, list):
            return Converted(value)
        items = [
            self._read(self._shapes.of(shape.of_item(index)), item, (*at, index))
            for index, item in enumerate(value)
        ]
        is_same = all(new.value is old for new, old in zip(items, value, strict=True))
        problems = tuple(problem for item in items for problem in item.problems)
        return Converted(value if is_same else [item.value for item in items], problems)

    def _object(self, shape: Shape, value: JsonObject, at: Location) -> Converted:
        fields: JsonObject = {}
        problems: list[str] = []
        for name, given in value.items():
            if not (shapes := self._shapes.of(shape.of_property(name))):
                hint = did_you_mean(name, shape.names) or ""
                problems.append(f"There is no argument {_named((*at, name))}. {hint}".strip())
                continue
            field = self._read(shapes, given, (*at, name))
            # Many models send null for an argument that they mean to leave out.
            if not (field.problems and name not in shape.required and _is_null(given)):
                fields[name] = field.value
                problems += field.problems
        problems += (f"{_named((*at, n))} is required." for n in shape.required if n not in value)
        is_same = len(fields) == len(value) and all(fields[n] is value[n] for n in fields)
        return Converted(value if is_same else fields, tuple(problems))


def _other_types(value: Any) -> list[Any]:
    """Returns the value in the other types that it could stand for.

    A float is not turned into text, since `3.10` has become `3.1` by now.
    """
    if isinstance(value, str):
        try:
            read = value_of(value)
        except ValueError:
            return []
        return [read]
    return [json.dumps(value)] if isinstance(value, int) else []


def _whole(shape: Shape, value: Any) -> Any:
    is_exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_exact and not shape.has_type("number") else value


def _same_but_for_case(shape: Shape, value: Any) -> list[str]:
    if not (isinstance(value, str) and shape.enums):
        return []
    wanted = value.strip().casefold()
    return [each for each in shape.enums[0] if isinstance(each, str) and each.casefold() == wanted]


def _may_be_item(value: Any, others: list[Any]) -> bool:
    """Whether a value could be a list's only item. An empty value or a malformed list cannot."""
    if isinstance(value, list) or _is_null(value) or {} in (value, *others):
        return False
    return not isinstance(value, str) or value.strip()[:1] not in ("", "[", '"')


def _may_be_several(item: Any) -> bool:
    return isinstance(item, str) and bool(re.search(r"[,\n]|^\s*\{", item))


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in NULLS)


def _named(at: Location) -> str:
    return f"`{one_line('.'.join(map(str, at)))}`" if at else "The call"
