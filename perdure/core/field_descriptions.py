"""Models whose JSON Schema describes each field by the docstring under it."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from perdure.core import python_source


class Documented(BaseModel):
    """A model whose field docstrings are read only when its schema is asked for.

    pydantic's `use_attribute_docstrings` reads them at import, which adds a tenth to each command.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        schema = handler(core)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, field in cls.model_fields.items():
            owner = next(each for each in cls.__mro__ if name in inspect.get_annotations(each))
            text = _docstrings(owner.__module__).get((owner.__name__, name))
            if text and (key := field.alias or name) in properties:
                properties[key].setdefault("description", text)
        return schema


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """The field docstrings of a module, by class and field."""
    found = {}
    for model in python_source.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(model, ast.ClassDef):
            for pair in pairwise(model.body):
                match pair:
                    case ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                        found[model.name, field] = inspect.cleandoc(text)
    return found
