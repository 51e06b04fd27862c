"""A base for tools whose arguments are a pydantic model."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from perdure.core.errors import did_you_mean
from perdure.core.field_descriptions import Documented
from perdure.core.messages import JsonObject, ToolSpec
from perdure.tools.arguments.schema_types import usage
from perdure.tools.base import Invocation, Tool, ToolError

Args = TypeVar("Args", bound=BaseModel)

_MOST_PROBLEMS = 10


class Arguments(Documented):
    """A convenient base: the docstring under each field becomes its description."""


class TypedTool(Tool, Generic[Args]):
    """Derives `spec` and `parse` from the model. `self.args(call)` gives typed arguments."""

    def __init__(self, name: str, description: str, model: type[Args]) -> None:
        self._model = model
        self.spec = ToolSpec(name=name, description=description, parameters=_schema_of(model))

    def parse(self, arguments: JsonObject) -> JsonObject:
        known = self.spec.parameters["properties"]
        problems = [
            f"There is no argument `{name}`. {did_you_mean(name, known) or ''}".strip()
            for name in arguments
            if name not in known
        ]
        # Null leaves an argument out, as when a fixed step passes on an input that was not given.
        required = self.spec.parameters.get("required", ())
        given = {
            name: value
            for name, value in arguments.items()
            if name in known and (value is not None or name in required)
        }
        try:
            parsed = self._model.model_validate(given)
        except ValidationError as error:
            problems += map(_explain, error.errors())
        else:
            if not problems:
                return parsed.model_dump(mode="json", by_alias=True)
        problems[_MOST_PROBLEMS:] = [usage(self.spec)]
        raise ToolError(" ".join(problems))

    def args(self, call: Invocation) -> Args:
        return self._model.model_validate(call.arguments)


@lru_cache(maxsize=256)
def _schema_of(model: type[BaseModel]) -> JsonObject:
    """Returns the model's JSON Schema. It is cached, since each turn creates its tools again."""
    schema = _compact(model.model_json_schema())
    schema.pop("description", None)
    return schema | {"additionalProperties": False}


def _explain(problem: Mapping[str, Any]) -> str:
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"`{where}` is required."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"`{where}`: {message}." if where else f"{message}."


def _compact(schema: JsonObject) -> JsonObject:
    """Removes titles and optional nulls, which cost tokens in every request and say nothing."""
    compact = {key: value for key, value in schema.items() if key != "title"}
    for key in ("properties", "$defs"):
        if key in compact:
            compact[key] = {name: _compact(part) for name, part in compact[key].items()}
    for key in ("anyOf", "oneOf", "prefixItems"):
        if key in compact:
            compact[key] = [_compact(part) for part in compact[key]]
    for key in ("items", "additionalProperties"):
        if isinstance(compact.get(key), dict):
            compact[key] = _compact(compact[key])
    if "default" in compact and compact["default"] is None:
        del compact["default"]
        choices = [choice for choice in compact.get("anyOf", ()) if choice != {"type": "null"}]
        if len(choices) == 1:
            del compact["anyOf"]
            return {**choices[0], **compact}
    return compact
