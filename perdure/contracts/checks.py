"""The checks that a contract's `verifier` lists."""

from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from perdure.contracts.rights import CommandRights
from perdure.contracts.values import HeaderName, Regex, Url
from perdure.core.fields import Count, Duration, Many, Section, ToolName, Words, one_of
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue, shown


class TextMatch(Section):
    contains: Many[Words] = ()
    """Text that must be there. With a list, all of it."""
    matches: Many[Regex] = ()
    """A regular expression that must be found. With a list, all of them."""


class Expectation(TextMatch):
    """What a text must hold."""

    schema: JsonObject | str | None = None  # type: ignore[assignment]
    """A JSON Schema that the text must be valid against, or the path of one.

    It is draft 2020-12 unless it says otherwise, its `$ref` fetches nothing, and `format` is not
    enforced. It reads `.yaml` and `.yml` files as YAML, and all else as JSON.
    """

    @field_validator("schema", mode="before")
    @classmethod
    def _schema_or_path(cls, value: Any) -> Any:
        if isinstance(value, dict):
            _check_schema(value)
        elif value is not None and not (isinstance(value, str) and value.strip()):
            raise BadValue(f"`schema` is a JSON Schema or the path of one, not {shown(value)}.")
        return value


class _Check(Section):
    after_release: bool = False
    """Check once the staged effects are out."""
    always: bool = False
    """Check a run that has nothing to report, too."""


class FileCheck(_Check, Expectation):
    file: Words
    """A file that this run must have written, relative to the workspace."""


class ReportCheck(_Check):
    report: Expectation
    """What the report must hold."""


class CommandCheck(CommandRights, _Check, TextMatch):
    command: Words
    """A shell command that must exit with 0."""
    timeout: Duration = timedelta(minutes=10)
    """How long the command may take."""


class UrlCheck(_Check, TextMatch):
    url: Url
    """A page that must answer."""
    headers: dict[HeaderName, str] = Field(default_factory=dict)
    """Request headers."""
    timeout: Duration = timedelta(seconds=60)
    """How long the request may take."""


class EffectCheck(_Check):
    effect: ToolName
    """A tool whose calls are counted, staged ones included."""
    at_least: Count = 1
    """The fewest calls. 0 where only `at_most` is given."""
    at_most: Count | None = None
    """The most calls."""

    @model_validator(mode="before")
    @classmethod
    def _only_an_upper_bound(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("at_most") is not None:
            return {"at_least": 0, **value}
        return value

    @model_validator(mode="after")
    def _can_pass(self) -> Self:
        if self.at_most is not None and self.at_most < self.at_least:
            cause = "`at_most` is less than `at_least`, so this can never pass."
            raise BadValue(cause, "Change one of the two.", key="at_most")
        return self


class JudgeCheck(_Check):
    judge: Words
    """A question about the outcome, for a separate model call."""


class PluginCheck(_Check):
    plugin: Words
    """The name of a verifier that a plugin adds."""
    options: JsonObject = Field(default_factory=dict)
    """Its arguments."""
    timeout: Duration = timedelta(seconds=60)
    """How long it may take."""


_KINDS: dict[str, type[Section]] = {
    "file": FileCheck,
    "report": ReportCheck,
    "command": CommandCheck,
    "url": UrlCheck,
    "effect": EffectCheck,
    "judge": JudgeCheck,
    "plugin": PluginCheck,
}

Check = Annotated[
    FileCheck | ReportCheck | CommandCheck | UrlCheck | EffectCheck | JudgeCheck | PluginCheck,
    one_of(_KINDS, "A check", "file: digest.md"),
]


def _check_schema(schema: JsonObject) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    if not isinstance(schema.get("$schema", ""), str):
        raise BadValue("`$schema` must be the URL of a JSON Schema draft.", "Remove it.")
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path))
        raise BadValue(
            f"This is not a valid JSON Schema: {shown(error.instance)} cannot be its `{place}`.",
            f"{error.message[:200]}.",
            key=place.partition(".")[0],
        ) from None
