"""Reads a user's function: which arguments it takes, and the model that checks them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, create_model

from perdure.core.errors import UsageError
from perdure.tools.python.declaration import ToolContext


@dataclass(frozen=True)
class Signature:
    function: Callable[..., Any]
    parameters: dict[str, inspect.Parameter]
    """The parameters other than those that take the context, with their annotations evaluated."""
    contexts: list[str]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        """Reads a function's signature. Raises UsageError."""
        name = function.__name__
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"`{name}` is a generator.", "Return a value in place of `yield`.")
        parameters, contexts = {}, []
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                cause = f"`{name}` takes `{parameter.name}` in a way that cannot be passed by name."
                raise UsageError(cause, "List each argument, without `*args`, `**kwargs` or `/`.")
            hint = _evaluated(function, parameter)
            choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            if ToolContext in choices:
                contexts.append(parameter.name)
            else:
                parameters[parameter.name] = parameter.replace(annotation=hint)
        return cls(function, parameters, contexts)

    def model(self) -> type[BaseModel]:
        """Builds the pydantic model of the arguments.

        The fields use aliases, because pydantic reserves names such as `json`.
        """
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self.parameters.items()):
            hint, default = parameter.annotation, parameter.default
            if hint is parameter.empty:
                cause = f"The argument `{name}` of `{self.function.__name__}` has no type."
                raise UsageError(cause, f"Annotate it, as in `{name}: str`.")
            if default is None:
                hint = hint | None
            annotated = Annotated[hint, Field(alias=name)]  # type: ignore[valid-type]
            fields[f"field_{index}"] = (annotated, ... if default is parameter.empty else default)
        return create_model(self.function.__name__, **fields)

    def bind(self, available: dict[str, Any], context: ToolContext) -> dict[str, Any]:
        taken = {name: value for name, value in available.items() if name in self.parameters}
        return taken | dict.fromkeys(self.contexts, context)


def _evaluated(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Evaluates one parameter's annotation.

    They are not evaluated together, since the return type may be imported for type checkers only.
    """
    if parameter.annotation is parameter.empty:
        return parameter.empty
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(holder, names, include_extras=True)["hint"]
    except Exception as error:
        cause = f"The type of `{parameter.name}` in `{function.__name__}` is not known: {error}."
        raise UsageError(cause, "Define or import it at the top level of the file.") from None
