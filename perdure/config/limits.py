"""What a run may do and spend. A contract states both, and a profile does for its chats.

Whether `budget.retries: 3` was written out is a column of a contract's version, and not in its
body. The body has every default filled in, and proofs rest on its hash.
"""

from datetime import timedelta
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from perdure.config.network import Network
from perdure.core.fields import (
    Count,
    Dollars,
    Duration,
    Many,
    PositiveCount,
    Section,
    ToolName,
    Words,
    without_empty,
)
from perdure.core.problems import BadValue, listed

Level = Literal["alone", "after_verify", "ask", "escalate", "refuse"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""The authority levels, from the most lenient to the strictest."""

DEFAULT_TIME = timedelta(days=1)
"""The default time budget.

It ends a run that hangs, and is long enough for other caps to come first.
"""
MOST_UNMEASURED_CALLS = 50
"""The most model calls that count against no stated cap, such as to a free model under `usd` alone.
"""
DEFAULT_RETRIES = 3
OUTAGE_WAIT_MINUTES = 10
"""How long a model call waits for a provider that is down or busy, unless `retries` is stated."""


class Rule(Section):
    """A tool, or those of its calls whose arguments match. A bare name is short for `{tool: …}`."""

    tool: ToolName
    """The tool's name."""
    when: dict[str, str] = Field(default_factory=dict)
    """A glob for each argument that must match."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value


class Authority(Section):
    """Who allows each tool call."""

    alone: Many[Rule] = ()
    """Calls that need nobody."""
    after_verify: Many[Rule] = ()
    """Calls that are staged, and released once the verifier has passed."""
    ask: Many[Rule] = ()
    """Calls that the approver must allow."""
    escalate: Many[Rule] = ()
    """Calls that `escalate_to` must allow."""
    refuse: Many[Rule] = ()
    """Calls that never run."""
    destructive: Literal["ask", "escalate", "refuse"] | None = None
    """What a command that deletes or overwrites needs at least, unless a pattern names it."""
    approver: Words | None = None
    """Who answers for `ask`. The consumer, unless stated."""
    escalate_to: Words | None = None
    """Who answers for `escalate`."""
    wait: Duration = timedelta(hours=24)
    """How long to wait for an answer."""
    sandbox: Words = "auto"
    """Where the model's commands run: `auto`, `none`, or a backend's name."""
    network: Network = False
    """What the model's commands may reach: nothing, a list of hosts, or with `true` everything."""
    sensitive_files: Many[Words] = ()
    """Globs of the credential and start-up files that the model may use without asking."""

    @model_validator(mode="before")
    @classmethod
    def _empty_lists(cls, value: Any) -> Any:
        return without_empty(value, LEVELS)


class PeriodCap(Section):
    """A cap on all runs in a period. A bare amount is short for `{usd: …}`."""

    usd: Dollars | None = None
    """US dollars."""
    tokens: PositiveCount | None = None
    """Input and output tokens together."""

    @model_validator(mode="before")
    @classmethod
    def _bare_amount(cls, value: Any) -> Any:
        return {"usd": value} if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _caps_something(self) -> Self:
        if self.usd is None and self.tokens is None:
            raise BadValue("This cap is empty.", "Give it `usd` or `tokens`.")
        return self


class Budget(Section):
    """The most that one run may spend."""

    tokens: PositiveCount | None = None
    """Input and output tokens together."""
    usd: Dollars | None = None
    """US dollars."""
    model_calls: Count | None = None
    """Calls to a model. Unless it is stated, up to 50 that count against no other cap."""
    tool_calls: Count | None = None
    """Calls to tools."""
    # A dump leaves out the default, so that a stored contract still knows whether it was stated.
    time: Duration = Field(default=DEFAULT_TIME, exclude_if=lambda time: time is DEFAULT_TIME)
    """Run time, without the time spent waiting for a person."""
    retries: Count = DEFAULT_RETRIES
    """Further attempts at each call. Unless it is stated, a job also outwaits a model's outage."""
    per_day: PeriodCap | None = None
    """For all runs in a day."""
    per_month: PeriodCap | None = None
    """For all runs in a month."""

    @property
    def states_default_retries(self) -> bool:
        """Whether `retries` was written out with its default, which a dump cannot show."""
        return "retries" in self.model_fields_set and self.retries == DEFAULT_RETRIES

    @property
    def caps_only_spend(self) -> bool:
        """Whether only `usd` or `tokens` is stated, so that nothing bounds free calls."""
        counts = self.model_calls, self.tool_calls
        return counts == (None, None) and "time" not in self.model_fields_set

    @model_validator(mode="after")
    def _caps_something(self) -> Self:
        caps = ("tokens", "usd", "model_calls", "tool_calls", "time")
        if all(cap not in self.model_fields_set or getattr(self, cap) is None for cap in caps):
            fix = "Write it like `budget: {usd: 0.25, time: 5m}`."
            raise BadValue(f"A budget needs at least one of {listed(caps)}.", fix)
        return self
