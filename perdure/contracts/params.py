"""Typed parameters: a contract's `inputs` and an action's `params`."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationInfo, field_validator, model_validator

from perdure.contracts.values import Regex
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.fields import Section
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue, listed, shown
from perdure.core.text import half_width

ParamType = Literal["string", "integer", "number", "boolean", "array", "object"]

JSON_TYPE_OF: dict[type, ParamType] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}
_IN_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a JSON list",
    "object": "a JSON object",
}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PATTERN_SECONDS = 1


class InvalidValues(UsageError):
    """Values do not fit their parameters. The message names each one that does not."""


class Param(Section):
    """A typed parameter. A bare type, such as `string`, is short for `{type: string}`."""

    type: ParamType = "string"
    """Where it is not given, the type of the default, or else `string`."""
    description: str = ""
    """What the value is for."""
    items: ParamType | None = None
    """The type of an array's entries."""
    enum: list[Any] | None = None
    """The only values that are allowed."""
    minimum: int | float | None = None
    """The least that a number may be."""
    maximum: int | float | None = None
    """The most that a number may be."""
    pattern: Regex | None = None
    """A regular expression that must be found in a string."""
    default: Any = None
    """The value when none is given."""
    required: bool = True
    """Whether a value must be given. False where there is a default."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"type": value}
        if isinstance(value, dict) and (default := value.get("default")) is not None:
            return {"type": JSON_TYPE_OF.get(type(default), "string"), "required": False, **value}
        return value

    @field_validator("default", "enum")
    @classmethod
    def _as_declared(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None or "type" not in info.data:
            return value
        kind, many = info.data["type"], info.field_name == "enum"
        if kind == "string":
            return TypeAdapter(list[str] if many else str).validate_python(value)
        try:
            return [_convert(item, kind) for item in value] if many else _convert(value, kind)
        except BadValue as error:
            raise BadValue(f"`{info.field_name}` {error.cause}") from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        numeric = ("integer", "number")
        fits = {"items": ("array",), "pattern": ("string",), "minimum": numeric, "maximum": numeric}
        for key, types in fits.items():
            if getattr(self, key) is not None and self.type not in types:
                cause = f"`{key}` does not apply to the type `{self.type}`."
                raise BadValue(cause, f"Remove it, or use the type {listed(types)}.", key=key)
        if self.enum == []:
            raise BadValue("An empty `enum` allows no value.", "List some.", key="enum")
        if self.default is not None:
            if self.required:
                cause = "A required parameter never uses its default."
                raise BadValue(cause, "Remove one of the two.", key="required")
            try:
                self.check(self.default)
            except BadValue as error:
                raise BadValue(f"`default` {error.cause}", error.fix, key="default") from None
        return self

    def check(self, value: Any) -> Any:
        """The value in this parameter's type. Raises BadValue, whose cause lacks its subject."""
        value = _convert(value, self.type)
        if self.items:
            try:
                value = [_convert(item, self.items) for item in value]
            except BadValue as error:
                raise BadValue(f"has an entry that {error.cause}") from None
        if self.enum and value not in self.enum:
            fix = did_you_mean(str(value), map(str, self.enum))
            raise BadValue(f"must be {listed(self.enum)}, not {shown(value)}.", fix)
        if self.minimum is not None and value < self.minimum:
            raise BadValue(f"must be at least {self.minimum}, not {shown(value)}.")
        if self.maximum is not None and value > self.maximum:
            raise BadValue(f"must be at most {self.maximum}, not {shown(value)}.")
        if self.pattern and not _found(self.pattern, value):
            raise BadValue(f"must match `{self.pattern}`, and {shown(value)} does not.")
        return value

    def as_schema(self) -> JsonObject:
        schema = self.model_dump(exclude={"required", "items"}, exclude_none=True)
        if not self.description:
            del schema["description"]
        if self.type == "array":
            # Some providers refuse an array whose `items` is left out.
            schema["items"] = {"type": self.items} if self.items else {}
        return schema


def params_schema(params: Mapping[str, Param]) -> JsonObject:
    """The JSON Schema of an object that holds these parameters."""
    return {
        "type": "object",
        "properties": {name: param.as_schema() for name, param in params.items()},
        "required": [name for name, param in params.items() if param.required],
        "additionalProperties": False,
    }


def check_values(
    params: Mapping[str, Param], given: Mapping[str, Any], what: str = "argument"
) -> JsonObject:
    """A value for every parameter: the one given, or its default, or None. Raises InvalidValues.

    Text is read as the declared type, so this serves a model's `"3"` and `--input count=3` alike.
    """
    known = f"Use {listed(params)}." if params else f"There are no {what}s."
    faults = [
        f"Unknown {what} {shown(name)}. {did_you_mean(name, params) or known}"
        for name in given
        if name not in params
    ]
    values: JsonObject = {}
    for name, param in params.items():
        value = given.get(name)
        if value is None and param.required:
            faults.append(f"The {what} `{name}` is required: give {_IN_WORDS[param.type]}.")
        elif value is None and param.default is None:
            values[name] = None
        else:
            try:
                values[name] = param.check(param.default if value is None else value)
            except BadValue as error:
                faults.append(f"The {what} `{name}` {error}")
    if faults:
        raise InvalidValues("\n".join(faults))
    return values


def parse_inputs(params: Mapping[str, Param], pairs: list[str]) -> JsonObject:
    """Checks the `NAME=VALUE` words of `--input`. Raises InvalidValues."""
    return check_values(params, split_inputs(pairs), "input")


def split_inputs(pairs: list[str]) -> dict[str, str]:
    """The value of each `NAME=VALUE` word, by name. Raises InvalidValues."""
    given: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InvalidValues(f"{shown(pair)} has no value.", "Write `--input NAME=VALUE`.")
        if name in given:
            raise InvalidValues(f"The input {shown(name)} is given twice.", "Keep one.")
        given[name] = value
    return given


def _convert(value: Any, kind: ParamType) -> Any:
    read = _read(value, kind) if isinstance(value, str) and kind != "string" else value
    actual = JSON_TYPE_OF.get(type(read))
    if actual == "number" and not math.isfinite(read):
        actual = None
    if actual == kind or (actual, kind) == ("integer", "number"):
        return read
    if (actual, kind) == ("number", "integer") and read.is_integer():
        return int(read)
    if kind == "string" and actual in ("integer", "number"):
        return str(read)
    raise BadValue(f"must be {_IN_WORDS[kind]}, not {shown(value)}.")


def _read(text: str, kind: ParamType) -> Any:
    if kind == "boolean":
        return _TRUTH.get(text.strip().lower())
    try:
        if kind in ("integer", "number"):
            text = half_width(text)
            return int(text) if re.fullmatch(r"\s*[-+]?[0-9]+\s*", text) else float(text)
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return value


def _found(pattern: str, text: str) -> bool:
    import regex

    try:
        return bool(regex.search(pattern, text, timeout=_PATTERN_SECONDS))
    except TimeoutError:
        return False
