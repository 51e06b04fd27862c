"""What follows a failure, when a schedule stops, and who reads the result."""

from operator import not_
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from perdure.contracts.values import Moment
from perdure.contracts.workspace import ProtectedGlob
from perdure.core.fields import (
    Count,
    Many,
    PositiveCount,
    Section,
    Words,
)


class Recovery(Section):
    """What follows a failure."""

    on_failure: Literal["compensate", "keep"] = "compensate"
    """Whether a failed run's effects are undone."""
    repairs: Count = 1
    """How often the verifier's evidence goes back to the model."""


class Stop(Section):
    """When the schedule pauses itself."""

    failures: PositiveCount | None = None
    """After this many failures in a row."""
    unread: PositiveCount | None = 10
    """After this many results that nobody opened. `never` turns it off."""
    runs: PositiveCount | None = None
    """After this many runs."""
    at: Moment | None = None
    """At this date and time."""

    @field_validator("unread", mode="before")
    @classmethod
    def _never(cls, value: Any) -> Any:
        return None if value == "never" else value


def _join_target(value: Any) -> Any:
    """Joins `file: out.md` into `file:out.md`. With the space, YAML reads it as a mapping."""
    if isinstance(value, dict) and len(value) == 1:
        [(kind, address)] = value.items()
        if type(address) in (str, int):
            return f"{kind}:{address}"
    return value


Target = Annotated[Words, BeforeValidator(_join_target, str | dict[str, str | int])]


class Consumer(Section):
    """Who reads the result."""

    name: Words
    """The reader."""
    decides: Words
    """What the reader decides with the result."""
    deliver: Many[Target] = ()
    """Where it goes besides the inbox, such as `file:reports/{run}.md`."""
    files: Many[ProtectedGlob] = Field(default=(), exclude_if=not_)
    """Workspace files that go with the report. A glob takes only those that the run wrote."""
    quiet: bool = False
    """A run may end with nothing to report."""
