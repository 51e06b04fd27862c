"""What a contract adds to an MCP tool: how to check it, undo it, and do it only once."""

from operator import not_
from typing import Self

from pydantic import Field, model_validator

from perdure.core.fields import Duration, Section, ToolName, Words
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue


class ToolUse(Section):
    """A call of another tool."""

    tool: ToolName
    """A tool of an MCP server, or one of this contract's actions."""
    arguments: JsonObject = Field(default_factory=dict)
    """Its arguments, with placeholders such as `{param.NAME}`."""


class ToolCheck(ToolUse):
    """Asks whether a call happened. An error that does not hold `missing` tells nothing."""

    found: Words | None = None
    """Text that the answer holds only if it happened."""
    missing: Words | None = None
    """Text that the answer, or the error, holds only if it did not happen."""

    @model_validator(mode="after")
    def _can_say_no(self) -> Self:
        if not (self.found or self.missing):
            raise BadValue(
                "This check cannot tell yes from no.",
                "Add `found: TEXT`, `missing: TEXT`, or both.",
            )
        return self


class McpTerms(Section):
    """How to check and undo one tool of an MCP server."""

    check: ToolCheck | None = None
    """Asks whether it happened."""
    undo: ToolUse | None = None
    """Reverses it. `{result}` is the JSON that the tool, or else `check`, returned."""
    once_per: Words | None = None
    """A key under which it happens only once, across runs."""
    once_for: Duration | None = None
    """How long a `once_per` key holds. For ever, unless stated."""
    trusted: bool = Field(default=False, exclude_if=not_)
    """Its results are the owner's own text, so they do not narrow what the run may do."""

    @property
    def uses(self) -> dict[str, ToolUse]:
        """The check and the undo, by their keys."""
        return {key: use for key, use in (("check", self.check), ("undo", self.undo)) if use}

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if self.once_for and not self.once_per:
            raise BadValue(
                "`once_for` says how long a `once_per` key holds, and there is none.",
                "Add `once_per`, or remove `once_for`.",
                key="once_for",
            )
        return self
