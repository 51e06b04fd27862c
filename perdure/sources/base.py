"""The types and helpers that every kind of source shares."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from perdure.contracts.templates import Values
from perdure.core.clock import now
from perdure.core.durations import format_duration
from perdure.core.messages import JsonObject
from perdure.tools.base import ToolEnvironment

LARGEST = 10 * 1024 * 1024
"""The largest size of one source, in bytes."""
OVER_THE_LIMIT = "over the limit of 10 MB"


@dataclass(frozen=True)
class LastResult:
    text: str
    at: datetime


@dataclass(frozen=True)
class SourceHistory:
    """What earlier runs left for a source."""

    memory: JsonObject = field(default_factory=dict)
    """The last successful run's memory.

    That run may have had other inputs, or another source at this position.
    """
    last_result: LastResult | None = None
    """For a `contract` source, that contract's last report."""
    fingerprint: str | None = None
    """The last successful run's."""


@dataclass(frozen=True)
class SourceContent:
    text: str
    """The whole text, with secrets not yet masked."""
    fingerprint: str | None
    """What `when: changed` compares with the last successful run's. None means nothing new."""
    memory: JsonObject = field(default_factory=dict)
    """Becomes the next run's `SourceHistory.memory` if this run succeeds.

    It may hold secrets, as `text` may.
    """
    data: Any = None
    """The content as JSON data, such as a feed's entries. With None, `text` is all there is."""
    only_new: bool = False
    """Whether the source gives only what no successful run has seen, as a feed does."""


class SourceError(Exception):
    """The source cannot be read.

    `passing` is true if the failure is transient, so a retry may help.
    """

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.passing = passing


def plain_values(tool_env: ToolEnvironment, run_id: str) -> Values:
    """Returns the placeholder values without secrets, for text that is stored or shown."""
    return {"input": tool_env.inputs, "run": run_id, **tool_env.item_values}


def secret_values(tool_env: ToolEnvironment, run_id: str) -> Values:
    """Returns the placeholder values with secrets, for URLs, headers and commands.

    This does blocking I/O. It reads `.env`.
    """
    return {**plain_values(tool_env, run_id), "secret": tool_env.secrets()}


def staleness(changed: datetime, max_age: timedelta | None) -> str | None:
    """Returns a clause that completes "It …" if `changed` is older than `max_age`, or else None."""
    if max_age is None or now() - changed <= max_age:
        return None
    return (
        f"last changed at {changed:%Y-%m-%d %H:%M %Z}, and `max_age` is {format_duration(max_age)}"
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
