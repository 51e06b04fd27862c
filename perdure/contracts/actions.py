"""Actions, which turn an HTTP call or a program into a tool, and the fixed `steps` of a run."""

import json
from datetime import timedelta
from operator import not_
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from perdure.contracts.params import Param
from perdure.contracts.rights import CommandRights
from perdure.contracts.values import HeaderName, Identifier, Url, VariableName
from perdure.core.fields import Duration, Section, ToolName, Words, the_one_key
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue, listed, shown

Method = Literal["get", "post", "put", "patch", "delete"]
METHODS: tuple[Method, ...] = get_args(Method)


class HttpCall(Section):
    """An HTTP request, written as its method and URL: `post: https://example.com/tickets`."""

    method: Method
    url: Url
    headers: dict[HeaderName, str] = Field(default_factory=dict)
    """Request headers."""
    json: Any = None
    """A body to send as JSON."""
    form: JsonObject | None = None
    """A body to send as form fields."""
    body: str | None = None
    """A body to send as it is."""

    @classmethod
    def written_keys(cls) -> list[str]:
        return [*METHODS, "headers", "json", "form", "body"]

    @model_validator(mode="before")
    @classmethod
    def _split_method(cls, value: Any) -> Any:
        if not isinstance(value, dict) or "method" in value:
            return value
        method = the_one_key(value, METHODS, "A call")
        rest = {key: item for key, item in value.items() if key != method}
        return {"method": method, "url": value[method], **rest}

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        given = [key for key in ("json", "form", "body") if getattr(self, key) is not None]
        if len(given) > 1:
            cause = f"A request has one body, and this has {listed(given, 'and')}."
            raise BadValue(cause, "Keep one.", key=given[1])
        return self


class RunCall(CommandRights):
    """A program, started without a shell."""

    run: list[str] = Field(min_length=1)
    """The program and its arguments."""
    env: dict[VariableName, str] = Field(default_factory=dict)
    """Environment variables to add."""

    @field_validator("run", mode="before", json_schema_input_type=list[str | float | bool] | str)
    @classmethod
    def _not_a_command_line(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(value.split()) > 1:
            cause = "`run` takes a list of arguments, because no shell splits it."
            raise BadValue(cause, f"Write it like `run: {json.dumps(value.split()[:8])}`.")
        return value.split()


def _pick_call(value: Any) -> Any:
    if isinstance(value, Section):
        return value
    if not isinstance(value, dict):
        fix = "Write `{post: URL}` or `{run: [PROGRAM, ARGUMENT]}`."
        raise BadValue(f"A call is a mapping, not {shown(value)}.", fix)
    if "method" not in value and the_one_key(value, (*METHODS, "run"), "A call") == "run":
        return RunCall.model_validate(value)
    return HttpCall.model_validate(value)


ActionCall = Annotated[HttpCall | RunCall, BeforeValidator(_pick_call)]


class Action(Section):
    """A tool that the contract declares, with how to check it and how to undo it."""

    description: str = ""
    """What the model is told about the tool."""
    params: dict[Identifier, Param] = Field(default_factory=dict)
    """Its arguments, for `{param.NAME}`."""
    do: ActionCall
    """The call itself."""
    read_only: bool = False
    """It changes nothing. True for a `get`, unless stated."""
    idempotent: bool = False
    """The receiver honours the effect's key, so that the call may be sent again."""
    key_lifetime: Duration = timedelta(hours=24)
    """How long an idempotent receiver keeps a key."""
    check: ActionCall | None = None
    """Asks whether it happened: 2xx or exit 0 if so, 404 or exit 1 if not."""
    undo: ActionCall | None = None
    """Reverses it. `{result}` is the JSON that `do`, or else `check`, returned."""
    once_per: Words | None = None
    """A key under which it happens only once, across runs."""
    once_for: Duration | None = None
    """How long a `once_per` key holds. For ever, unless stated."""
    timeout: Duration = timedelta(seconds=30)
    """How long each call may take."""
    trusted: bool = Field(default=False, exclude_if=not_)
    """Its results are the owner's own text, so they do not narrow what the run may do."""

    @model_validator(mode="before")
    @classmethod
    def _a_get_is_a_read(cls, value: Any) -> Any:
        match value:
            case {"do": {"get": _} | {"method": "get"} | HttpCall(method="get")}:
                return {"read_only": True, **value}
        return value


class Step(Section):
    """One tool call, written as `TOOL: arguments`."""

    tool: ToolName
    arguments: JsonObject = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _split_tool(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"tool": value}
        if not isinstance(value, dict) or isinstance(value.get("tool"), str):
            return value
        if len(value) != 1:
            raise BadValue(
                f"A step names one tool, and this has {len(value)} keys.",
                "Indent the arguments under the tool's name, and start each step with `-`.",
            )
        [(tool, arguments)] = value.items()
        if not isinstance(arguments, dict | None):
            cause = f"The arguments of {shown(tool)} must be a mapping, not {shown(arguments)}."
            raise BadValue(cause, "Name each, as in `terminal: {command: make}`.", key=tool)
        return {"tool": tool, "arguments": arguments or {}}
