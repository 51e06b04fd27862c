"""The JSON Schema for editors. It describes what people write, shorthands included."""

from datetime import timedelta
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from perdure.contracts.actions import METHODS, ReadyAction
from perdure.contracts.model import Contract
from perdure.contracts.params import ParamType
from perdure.core.durations import format_duration
from perdure.core.messages import JsonObject

_SCALAR = ["string", "number", "boolean"]
_SHORTHANDS: dict[str, JsonObject] = {
    "Param": {"enum": list(get_args(ParamType))},
    "Rule": {"type": "string"},
    "SetupCommand": {"type": "string"},
    "PeriodCap": {"type": ["number", "string"]},
    "Trigger": {"enum": ["manual", "webhook"]},
    "Webhook": {"enum": [True, False, "yes", "no", "on", "off"]},
}
_STEP = {
    "description": "One tool call, written as `TOOL: arguments`.",
    "type": ["object", "string"],
    "minProperties": 1,
    "maxProperties": 2,
    "properties": {"name": {"type": ["string", "object"], "description": "For `{step.NAME}`."}},
    "anyOf": [{"maxProperties": 1}, {"required": ["name"]}],
    "additionalProperties": {"type": ["object", "null"]},
}


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {"type": _SCALAR}  # The loader takes `contains: 404` as text.

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"enum": [True, False, "yes", "no", "on", "off"]}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        pattern = r"^([0-9]+(\.[0-9]+)? *[A-Za-z]+ *)+$"
        return {"anyOf": [{"type": "string", "pattern": pattern}, {"enum": [0, "0"]}]}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return {"type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}"}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        array = super().tuple_schema(schema)
        return {"anyOf": [array, array["items"]]}

    def encode_default(self, dft: Any) -> Any:
        return format_duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)


def json_schema() -> JsonObject:
    schema = Contract.model_json_schema(schema_generator=_AsWritten)
    definitions = schema["$defs"]
    for name, short in _SHORTHANDS.items():
        definitions[name] = {"anyOf": [definitions[name], short]}
    definitions["Step"] = _STEP

    call = definitions["HttpCall"]
    del call["properties"]["method"], call["properties"]["url"], call["required"]
    for method in METHODS:
        call["properties"][method] = {"type": "string", "description": f"The URL to {method}."}
    call["oneOf"] = [{"required": [method]} for method in METHODS]

    definitions["ReadyAction"] = ready = ReadyAction.model_json_schema(schema_generator=_AsWritten)
    del ready["additionalProperties"]
    for named in schema["properties"]["actions"].values():
        if isinstance(named, dict) and "$ref" in named:
            named["anyOf"] = [{"$ref": named.pop("$ref")}, {"$ref": "#/$defs/ReadyAction"}]

    del schema["properties"]["name"]["default"]
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "Perdure contract"}
