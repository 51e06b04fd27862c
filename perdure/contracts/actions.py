"""Actions, which turn an HTTP call or a program into a tool, and the fixed `steps` of a run."""

import json
from datetime import timedelta
from operator import not_
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from perdure.contracts import selectors
from perdure.contracts.params import Param
from perdure.contracts.rights import CommandRights
from perdure.contracts.values import HeaderName, Identifier, Url, VariableName
from perdure.core.fields import Duration, Section, ToolName, Words, the_one_key
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue, listed, shown

Method = Literal["get", "post", "put", "patch", "delete"]
METHODS: tuple[Method, ...] = get_args(Method)
READS = ("before", "check", "before_undo")
CALLS = ("do", "check", "undo", "before", "before_undo")
"""The fields of an action that hold a call."""


def _jmespath(expression: str) -> str:
    return selectors.check(expression, for_html=False)


JmesPath = Annotated[selectors.Selector, AfterValidator(_jmespath)]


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
    select: JmesPath | None = Field(default=None, exclude_if=not_)
    """In `before`, `check` and `before_undo`: JMESPath for the part of the answer that counts."""
    paged: bool = Field(default=True, exclude_if=bool)
    """With `false`, such a read ends with its first page, whatever its `Link` header says.

    Otherwise it follows `Link: rel=next` and joins the pages, up to 100 or 50 MB. A list that was
    not read to its end is no answer. A cursor in the body is not followed, so narrow such a list in
    its URL.
    """

    @classmethod
    def written_keys(cls) -> list[str]:
        return [*METHODS, "headers", "json", "form", "body", "select", "paged"]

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
    select: JmesPath | None = Field(default=None, exclude_if=not_)
    """In `before`, `check` and `before_undo`: JMESPath for the part of the output that counts."""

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


class Push(Section):
    """Where the commit of a run with `worktree: true` goes.

    Nothing is pushed if that would publish commits of your own. The action's undo removes the
    branch, unless somebody has pushed to it. So does a call that fails, or that its check does not
    find.
    """

    to: Url
    """The repository's `https://` address."""
    branch: Words
    """The name of a new branch there."""
    token: Words
    """The password for git, such as `{secret.NAME}`."""
    user: Annotated[Words, Field(pattern="^[^:]+$")] = "git"
    """The user name that goes with it."""
    message: Words
    """The message of the commit."""


class ReadyAction(Section):
    """An action that a plugin defines. Any field of an action beside these replaces its own."""

    plugin: Words
    """Its name, such as `github-label`."""
    options: JsonObject = Field(default_factory=dict)
    """What the plugin's function is given."""


class Action(Section):
    """A tool that the contract declares, with how to check it and how to undo it."""

    description: str = ""
    """What the model is told about the tool."""
    params: dict[Identifier, Param] = Field(default_factory=dict)
    """Its arguments, for `{param.NAME}`."""
    do: ActionCall
    """The call itself.

    An HTTP answer is cut at 5 MB, a program's stream at 1 MB, and the body in an error at 2,000
    characters. Of JSON over 256,000 characters, only what the undo refers to is kept.
    """
    read_only: bool = False
    """It changes nothing. True for a `get`, unless stated."""
    idempotent: bool = False
    """The receiver honours the effect's key, so that the call may be sent again."""
    key_lifetime: Duration = timedelta(hours=24)
    """How long an idempotent receiver keeps a key."""
    # A dump omits the newer fields while they are unused, so that earlier proof runs still count.
    before: ActionCall | None = Field(default=None, exclude_if=not_)
    """A read that is made once, and recorded before `do` is sent. `{before}` is its answer.

    It is read once the call is allowed, and a retry keeps that answer. Nothing is sent if it fails,
    has over 256,000 characters, or lacks a value that the undo needs or has a secret there.
    """
    check: ActionCall | None = None
    """Asks whether it happened: yes with 2xx or exit 0, if its `select` finds something too."""
    undo: ActionCall | None = None
    """Reverses it. `{result}` is the JSON that `do`, or else `check`, returned."""
    before_undo: ActionCall | None = Field(default=None, exclude_if=not_)
    """The read that gives `now` to the conditions of an undo. `before` again, unless stated."""
    skip_undo_if: JmesPath | None = Field(default=None, exclude_if=not_)
    """JMESPath over `before`, `result` and `now`. If it holds, there is nothing to undo."""
    undo_only_if: JmesPath | None = Field(default=None, exclude_if=not_)
    """JMESPath over `before`, `result` and `now`. If false, the undo leaves the changed thing."""
    push: Push | None = Field(default=None, exclude_if=not_)
    """The call waits for the verifier, and first pushes the run's changes as a branch."""
    once_per: Words | None = None
    """A key under which it happens only once, across runs."""
    once_for: Duration | None = None
    """How long a `once_per` key holds. For ever, unless stated."""
    timeout: Duration = timedelta(seconds=30)
    """How long each call may take."""
    trusted: bool = Field(default=False, exclude_if=not_)
    """Its results are the owner's own text, so they do not narrow what the run may do."""

    @property
    def calls(self) -> dict[str, HttpCall | RunCall]:
        return {key: call for key in CALLS if (call := getattr(self, key))}

    @model_validator(mode="before")
    @classmethod
    def _a_get_is_a_read(cls, value: Any) -> Any:
        match value:
            case {"do": {"get": _} | {"method": "get"} | HttpCall(method="get")}:
                return {"read_only": True, **value}
        return value


class Step(Section):
    """One tool call, written as `TOOL: arguments`, with a `name` beside it for `{step.NAME}`."""

    tool: ToolName
    arguments: JsonObject = Field(default_factory=dict)
    name: Identifier | None = Field(default=None, exclude_if=not_)

    @model_validator(mode="before")
    @classmethod
    def _split_tool(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"tool": value}
        if not isinstance(value, dict) or isinstance(value.get("tool"), str):
            return value
        named = {"name": value["name"]} if len(value) > 1 and "name" in value else {}
        value = {key: item for key, item in value.items() if key not in named}
        if len(value) != 1:
            raise BadValue(
                f"A step names one tool, and this has {len(value)} keys.",
                "Indent the arguments under the tool's name, and start each step with `-`.",
            )
        [(tool, arguments)] = value.items()
        if not isinstance(arguments, dict | None):
            cause = f"The arguments of {shown(tool)} must be a mapping, not {shown(arguments)}."
            raise BadValue(cause, "Name each, as in `terminal: {command: make}`.", key=tool)
        return {"tool": tool, "arguments": arguments or {}, **named}
