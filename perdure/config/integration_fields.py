"""Settings whose type depends on the integrations, which are imported only if one is stated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import GetJsonSchemaHandler, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from perdure.registry.built_in import built_in
from perdure.registry.plugin import PartKind


@dataclass(frozen=True)
class Registered:
    """In `Annotated`, it validates a field as the type that `make` returns."""

    make: Callable[[], Any]

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.make())

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda value: self.adapter.validate_python(value)
        )

    def __get_pydantic_json_schema__(
        self, _: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        self.adapter.rebuild()
        return handler(self.adapter.core_schema)


def name_of(kind: PartKind, *, optional: bool = False) -> Registered:
    """A field type that accepts the name of a built-in part of this kind."""

    def make() -> Any:
        names: Any = Literal.__getitem__(tuple(built_in(kind)))
        return names | None if optional else names

    return Registered(make)


def type_of(field: FieldInfo) -> Any:
    made = (each.make() for each in field.metadata if isinstance(each, Registered))
    return next(made, field.annotation)
